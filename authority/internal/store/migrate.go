package store

import (
	"crypto/rand"
	_ "embed"
	"fmt"
	"strings"
)

//go:embed migrations/1.sql
var format1 string

//go:embed migrations/2.sql
var format2 string

// formats returns a script for each format, which makes it from the one before. A semicolon and
// a blank line part its statements.
func formats() []string { return []string{format1, format2} }

// migrate runs the scripts that the store lacks. It is one transaction, so one that is killed
// leaves the old format whole.
func (tx *Tx) migrate(formats []string) error {
	stored, err := tx.create(formats[0])
	switch {
	case err != nil || stored == len(formats):
		return err
	case stored > len(formats):
		return tx.db.newer(stored)
	case stored < 1:
		return fmt.Errorf("its tables are damaged: they claim to have format %d", stored)
	}
	// This comes first for its lock. Writers that wait for it then find the new format.
	if err := tx.Exec(`UPDATE claimcache_head SET format = ?`, len(formats)); err != nil {
		return err
	}
	for _, script := range formats[stored:] {
		if err := tx.execAll(tx.db.statements(script)); err != nil {
			return fmt.Errorf("migrating from format %d to %d: %w", stored, len(formats), err)
		}
	}
	return nil
}

// create makes the tables of the first format if there are none, and returns the stored format.
func (tx *Tx) create(script string) (format int, err error) {
	db := tx.db
	if db.Setup != "" {
		if err := tx.Exec(db.Setup); err != nil {
			return 0, err
		}
	}
	tables := db.statements(script)
	if err := tx.Exec(tables[0]); err != nil {
		return 0, err
	}
	if found, err := tx.get(`SELECT format, secret FROM claimcache_head`, nil, &format, &db.Secret); err != nil || found {
		return format, err
	}
	if err := tx.execAll(tables[1:]); err != nil {
		return 0, err
	}
	db.Secret = make([]byte, 32)
	rand.Read(db.Secret)
	if err := tx.Exec(`INSERT INTO claimcache_head VALUES (1, ?, 0, 0, '[]')`, db.Secret); err != nil {
		return 0, err
	}
	return 1, tx.Exec(`INSERT INTO claimcache_commits VALUES (0, 0, 0)`)
}

func (db *DB) statements(script string) []string {
	return strings.Split(strings.NewReplacer("BYTES", db.Bytes, "KEYED", db.Keyed).Replace(script), ";\n\n")
}

func (tx *Tx) execAll(statements []string) error {
	for _, statement := range statements {
		if err := tx.Exec(statement); err != nil {
			return err
		}
	}
	return nil
}

func (db *DB) newer(stored int) error {
	return fmt.Errorf("the authority's tables have format %d, and this program reads up to %d; upgrade it", stored, db.format)
}
