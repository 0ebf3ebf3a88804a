package store

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/jmoiron/sqlx"
)

// NoteBytes limits what one replica tells the others at once. PostgreSQL takes 8,000 bytes of text.
const NoteBytes = 5900

// A signal is the sender's name, its kind and its note in base 64, with a space between each two.
const (
	commitKind  = "commit"
	messageKind = "message"
)

// A Hearer is told what other replicas do.
type Hearer struct {
	Gap     func()            // anything may have gone unheard until now
	Commit  func(note []byte) // see [Tx.Publish]
	Message func(note []byte) // see [DB.Tell]
}

// Follow listens to other replicas until it fails or ctx ends. The backend must have Listen.
func (db *DB) Follow(ctx context.Context, h Hearer) error {
	return db.Listen(ctx, db.channel(), func(signal string) {
		sender, rest, _ := strings.Cut(signal, " ")
		kind, text, _ := strings.Cut(rest, " ")
		switch note, err := base64.RawStdEncoding.DecodeString(text); {
		case sender == db.replica:
		case err == nil && kind == commitKind:
			h.Commit(note)
		case err == nil && kind == messageKind:
			h.Message(note)
		default:
			h.Gap()
		}
	})
}

// Tell sends a note to the other replicas. The backend must have Notify.
func (db *DB) Tell(ctx context.Context, note []byte) error {
	if err := db.enter(); err != nil {
		return err
	}
	defer db.running.Done()
	_, err := db.reader.ExecContext(context.WithValue(ctx, own{}, true), sqlx.Rebind(db.Placeholders, db.Notify), db.channel(), db.signal(messageKind, note))
	return err
}

func (db *DB) signal(kind string, note []byte) string {
	return db.replica + " " + kind + " " + base64.RawStdEncoding.EncodeToString(note)
}

// channel tells this store from those in other schemas of its database.
func (db *DB) channel() string {
	sum := sha256.Sum256(db.Secret)
	return fmt.Sprintf("claimcache_%x", sum[:8])
}
