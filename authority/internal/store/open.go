package store

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"strings"
)

const format = 1

//go:embed schema.sql
var schema string

// Open connects, creates the tables if they are missing, and adds the indexes that are new.
func Open(ctx context.Context, backend Backend, indexes []Index) (*DB, error) {
	db := &DB{
		Backend: backend,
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
		err = db.transact(ctx, db.create)
	}
	if err == nil && len(indexes) > 0 {
		err = db.Write(ctx, func(tx *Tx) error { return tx.addIndexes(indexes) })
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func (db *DB) create(tx *Tx) error {
	if db.Setup != "" {
		if err := tx.Exec(db.Setup); err != nil {
			return err
		}
	}
	tables := strings.Split(strings.NewReplacer("BYTES", db.Bytes, "KEYED", db.Keyed).Replace(schema), ";\n\n")
	if err := tx.Exec(tables[0]); err != nil {
		return err
	}
	var stored int
	switch found, err := tx.get(`SELECT format, secret FROM claimcache_head`, nil, &stored, &db.Secret); {
	case err != nil:
		return err
	case found && stored != format:
		return fmt.Errorf("its tables have format %d, and this program reads %d; upgrade it", stored, format)
	case found:
		return nil
	}
	for _, table := range tables[1:] {
		if err := tx.Exec(table); err != nil {
			return err
		}
	}
	db.Secret = make([]byte, 32)
	rand.Read(db.Secret)
	if err := tx.Exec(`INSERT INTO claimcache_head VALUES (?, ?, 0, 0, '[]')`, format, db.Secret); err != nil {
		return err
	}
	return tx.Exec(`INSERT INTO claimcache_commits VALUES (0, 0, 0)`)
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
