package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
)

// Open connects, creates or migrates the tables, and adds the indexes that are new.
func Open(ctx context.Context, backend Backend, indexes []Index) (*DB, error) {
	db, err := openAs(ctx, backend, formats())
	if err != nil {
		return nil, err
	}
	if err := db.Write(ctx, func(tx *Tx) error { return tx.addIndexes(indexes) }); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// openAs opens the store in the last of formats.
func openAs(ctx context.Context, backend Backend, formats []string) (*DB, error) {
	db := &DB{
		Backend: backend,
		format:  len(formats),
		replica: rand.Text(),
		writer:  sql.OpenDB(backend.Writer),
		reader:  sql.OpenDB(backend.Reader),
		turn:    make(chan struct{}, 1),
		recent:  recent{spans: map[span][]change{}},
	}
	db.reader.SetMaxOpenConns(readers)
	db.reader.SetMaxIdleConns(readers)
	err := db.writer.PingContext(ctx)
	if err == nil {
		err = db.transact(ctx, func(tx *Tx) error { return tx.migrate(formats) })
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}
