package store

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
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

// Follow calls heard whenever another replica may have committed, until it fails or ctx
// ends. The backend must have Listen.
func (db *DB) Follow(ctx context.Context, heard func()) error {
	return db.Listen(ctx, db.channel(), func(sender string) {
		if sender != db.replica {
			heard()
		}
	})
}

// channel tells this store from those in other schemas of its database.
func (db *DB) channel() string {
	sum := sha256.Sum256(db.Secret)
	return fmt.Sprintf("claimcache_%x", sum[:8])
}
