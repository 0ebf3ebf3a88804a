package postgres

import (
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/claimcache/claimcache/internal/remote/fetch"
)

// An lsn is a place in the server's log. A transaction's is where its commit record begins.
type lsn = pglogrepl.LSN

// A token is all that is known of the server between two steps.
type token struct {
	Server string `json:"server"` // its system identifier and timeline
	Slot   string `json:"slot"`
	Kept   bool   `json:"kept,omitempty"` // the slot outlives its connection

	Publication string `json:"publication"`
	digests
	Stamp string `json:"stamp"` // of the tables' definitions at the last view

	// The rows have every transaction before Reached, except those in Deferred. These had been
	// written to the log at the last view, but were not yet visible in it.
	Reached  lsn   `json:"reached"`
	Deferred []lsn `json:"deferred,omitempty"`
	// Last is the last transaction before Reached that the stream delivered.
	Last landmark `json:"last,omitzero"`

	// Unseen lists the transactions in the rows that no query has been seen to see. The stream has a
	// commit before queries do, and long before if that waits for a synchronous standby. A restart
	// of the server ends such waits, so the list holds only while the server's start is still Boot.
	Unseen []uint32 `json:"unseen,omitempty"`
	Boot   string   `json:"boot"`

	// View names the view that a Load has left open for the Pull after it. No stored token has one.
	View string `json:"view,omitempty"`
}

// A landmark tells a transaction from one that a restored server has put in the same place.
type landmark struct {
	Commit lsn   `json:"commit"`
	Micros int64 `json:"time"`
}

func parseToken(text []byte) (token, error) {
	t, err := fetch.DecodeToken[token](text)
	if err != nil || !slotName.MatchString(t.Slot) || t.Publication != sharedPublication && !ownerName.MatchString(t.Publication) {
		return token{}, fetch.ErrToken
	}
	return t, nil
}

func (t *token) encode() []byte { return fetch.EncodeToken(t) }

// resume returns the place from which on the stream has all that the rows lack.
func (t *token) resume() lsn {
	if len(t.Deferred) > 0 {
		return t.Deferred[0]
	}
	return t.Reached
}

// has reports whether the rows have the transaction that commits at a place.
func (t *token) has(commit lsn) bool {
	return commit < t.Reached && !slices.Contains(t.Deferred, commit)
}

// noteBoot takes when the server started.
func (t *token) noteBoot(boot string) {
	if boot != t.Boot {
		t.Boot, t.Unseen = boot, nil
	}
}

// seenBy reports whether a query sees every transaction that the rows have. boot is when its server started.
func (t *token) seenBy(s snapshot, boot string) bool {
	return boot != t.Boot || !slices.ContainsFunc(t.Unseen, func(xid uint32) bool { return !s.holds(xid) })
}
