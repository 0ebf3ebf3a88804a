package cache

import (
	"context"
	"iter"

	"github.com/claimcache/claimcache/internal/engine/session"
)

// An EventKind says what has happened. Later releases may add kinds.
type EventKind = session.EventKind

const (
	// EventCommit is a commit of the source's changes. Count is the rows that it added,
	// changed or deleted, which is 0 if it only confirmed the copy.
	EventCommit = session.EventCommit
	// EventReset is a reset, such as a first load, once it is visible. Count is the rows
	// that it wrote.
	EventReset = session.EventReset
	// EventRotation is a run or a claim moving to a new, empty generation, which it names.
	EventRotation = session.EventRotation
	// EventClaimLost is a claim being found expired. A release, a drop and a purge are not.
	EventClaimLost = session.EventClaimLost
	// EventLeadTaken is a run or a claim becoming the leader.
	EventLeadTaken = session.EventLeadTaken
	// EventLeadEnded is a leader resigning, closing, or finding that it no longer leads.
	EventLeadEnded = session.EventLeadEnded
	// EventReclaim is the deletion of Count generations, of any collection.
	EventReclaim = session.EventReclaim
	// EventMissed stands for Count events that were dropped because the loop fell behind.
	EventMissed = session.EventMissed
)

// An Event is something that a [DB] has done. It holds no row, key, token or credential. Its
// fields are:
//
//	Kind                          EventKind
//	Collection, Scope, PhysicalID string // empty in an EventReclaim and an EventMissed
//	Count                         int64  // 0 unless the kind says what it counts
type Event = session.Event

// Events yields what this DB's runs, claims and reclaiming do from this call on, for
// metrics. Other processes have their own events. Range over the result once. It ends
// when ctx does or the DB closes, after the events up to then.
//
// The engine never waits for the loop, which may therefore call anything. If the loop
// falls 1,024 events behind, newer ones are dropped, and its next is an [EventMissed].
func (db *DB) Events(ctx context.Context) iter.Seq[Event] { return db.store.Events(ctx) }
