package cache

import (
	"context"
	"iter"
)

// An EventKind says what has happened. Later releases may add kinds.
type EventKind string

const (
	// EventCommit is a commit of the source's changes. Count is the rows that it added,
	// changed or deleted, which is 0 if it only confirmed the copy.
	EventCommit EventKind = "commit"
	// EventReset is a reset, such as a first load, once it is visible. Count is the rows
	// that it wrote.
	EventReset EventKind = "reset"
	// EventRotation is a run or a claim moving to a new, empty generation, which it names.
	EventRotation EventKind = "rotation"
	// EventClaimLost is a claim being found expired. A release, a drop and a purge are not.
	EventClaimLost EventKind = "claim_lost"
	// EventLeadTaken is a run or a claim becoming the leader.
	EventLeadTaken EventKind = "lead_taken"
	// EventLeadEnded is a leader resigning, closing, or finding that it no longer leads.
	EventLeadEnded EventKind = "lead_ended"
	// EventReclaim is the deletion of Count generations, of any collection.
	EventReclaim EventKind = "reclaim"
	// EventMissed stands for Count events that were dropped because the loop fell behind.
	EventMissed EventKind = "missed"
)

// An Event is something that a [DB] has done. It holds no row, key, token or credential.
type Event struct {
	Kind EventKind
	// These are empty in an [EventReclaim] and an [EventMissed].
	Collection, Scope, PhysicalID string
	// Count is 0 unless the kind says what it counts.
	Count int64
}

// Events yields what this DB's runs, claims and reclaiming do from this call on, for
// metrics. Other processes have their own events. Range over the result once. It ends
// when ctx does or the DB closes, after the events up to then.
//
// The engine never waits for the loop, which may therefore call anything. If the loop
// falls 1,024 events behind, newer ones are dropped, and its next is an [EventMissed].
func (db *DB) Events(ctx context.Context) iter.Seq[Event] {
	events := db.store.Events(ctx)
	return func(yield func(Event) bool) {
		for e := range events {
			if !yield(Event{EventKind(e.Kind), e.Collection, e.Scope, e.PhysicalID, e.Count}) {
				return
			}
		}
	}
}
