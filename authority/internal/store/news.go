package store

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/jmoiron/sqlx"
)

// signalBytes limits the note of one signal. PostgreSQL takes 8,000 bytes of text.
const signalBytes = 5900

// A signal is the sender's name, its kind and its note in base 64, with a space between each two.
const (
	commitKind  = "commit"
	messageKind = "message"
	pieceKind   = "piece" // of a long message, whose last piece has that kind
)

// A Hearer is told what other replicas do.
type Hearer struct {
	Gap     func()            // anything may have gone unheard until now
	Commit  func(note []byte) // see [Tx.Publish]
	Message func(note []byte) // see [DB.Tell]
}

// Follow listens to other replicas until it fails or ctx ends. The backend must have Listen.
func (db *DB) Follow(ctx context.Context, h Hearer) error {
	var pieces []byte // the signals of a transaction come together, and in order
	return db.Listen(ctx, db.channel(), func(signal string) {
		sender, rest, _ := strings.Cut(signal, " ")
		kind, text, _ := strings.Cut(rest, " ")
		switch note, err := base64.RawStdEncoding.DecodeString(text); {
		case sender == db.replica:
		case err == nil && kind == commitKind:
			h.Commit(note)
		case err == nil && kind == pieceKind:
			pieces = append(pieces, note...)
		case err == nil && kind == messageKind:
			h.Message(append(pieces, note...))
			pieces = nil
		default:
			h.Gap()
		}
	})
}

// Tell sends a note to the other replicas. The backend must have Notify. A long note must be sealed, so that
// its pieces differ: PostgreSQL drops a signal that its transaction has sent before.
func (db *DB) Tell(ctx context.Context, note []byte) error {
	if len(note) > signalBytes {
		return db.tellInPieces(ctx, note)
	}
	if err := db.enter(); err != nil {
		return err
	}
	defer db.running.Done()
	_, err := db.reader.ExecContext(context.WithValue(ctx, own{}, true), sqlx.Rebind(db.Placeholders, db.Notify), db.channel(), db.signal(messageKind, note))
	return err
}

func (db *DB) tellInPieces(ctx context.Context, note []byte) error {
	return db.Read(ctx, func(tx *Tx) error {
		for ; len(note) > signalBytes; note = note[signalBytes:] {
			if err := tx.Exec(db.Notify, db.channel(), db.signal(pieceKind, note[:signalBytes])); err != nil {
				return err
			}
		}
		if err := tx.Exec(db.Notify, db.channel(), db.signal(messageKind, note)); err != nil {
			return err
		}
		return tx.SQL.Commit() // which sends them
	})
}

func (db *DB) signal(kind string, note []byte) string {
	return db.replica + " " + kind + " " + base64.RawStdEncoding.EncodeToString(note)
}

// channel tells this store from those in other schemas of its database.
func (db *DB) channel() string {
	sum := sha256.Sum256(db.Secret)
	return fmt.Sprintf("claimcache_%x", sum[:8])
}
