package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// FileInfo is what a cache file holds, in one snapshot.
type FileInfo struct {
	Format      int              `json:"format"`
	Bytes       int64            `json:"bytes"`
	WALBytes    int64            `json:"wal_bytes"`
	Generations []GenerationInfo `json:"generations"` // by collection and scope, oldest first
	Outboxes    []OutboxInfo     `json:"outboxes"`
}

// OutboxInfo counts the mutations of one outbox that has any, by [MutationState].
type OutboxInfo struct {
	Collection string    `json:"collection"`
	Scope      string    `json:"scope"`
	Identity   string    `json:"identity"` // of its server
	Pending    int       `json:"pending"`
	Accepted   int       `json:"accepted"`
	Refused    int       `json:"refused"`
	Doubtful   int       `json:"doubtful"`
	Oldest     time.Time `json:"oldest,omitzero"`   // of those that are pending or accepted
	Failure    string    `json:"failure,omitempty"` // why sending fails
	// Sender is the ID of the claim that holds the lease to send, if one does.
	Sender string `json:"sender,omitempty"`
	// Stranded says that the collection has since been synced from another server.
	Stranded bool `json:"stranded,omitempty"`
}

// GenerationInfo describes one generation.
type GenerationInfo struct {
	Generation
	// Server is the [OutboxInfo.Identity] of the outbox that it shows.
	Server   string   `json:"server"`
	Role     Role     `json:"role"`
	Evidence Evidence `json:"evidence"`
	Version  int64    `json:"version"`
	Term     int64    `json:"term"`
	Rows     int64    `json:"rows"`
	Bytes    int64    `json:"bytes"`  // of the rows' keys and values
	Staged   int64    `json:"staged"` // changes of a load that is not visible yet
	// Tables lists the named tables that have rows, or that the source has named.
	Tables []string `json:"tables,omitempty"`

	ConfirmedAt  time.Time `json:"confirmed_at,omitzero"`
	Failure      string    `json:"failure,omitempty"` // as its last leader reported it
	Permanent    bool      `json:"permanent,omitempty"`
	FailingSince time.Time `json:"failing_since,omitzero"`
	// RetryAt is as in a [Status].
	RetryAt time.Time `json:"retry_at,omitzero"`
	// Lease is when a follower may replace its leader, unless that renews it first.
	Lease time.Time `json:"lease,omitzero"`
	// Resync says that a request to fetch everything again has not been answered.
	Resync bool `json:"resync,omitempty"`

	Claims  []ClaimInfo  `json:"claims"`
	Subsets []SubsetInfo `json:"subsets,omitempty"`
}

// ClaimInfo describes one claim. One that has expired is listed until it is swept.
type ClaimInfo struct {
	Interval
	ID  string `json:"id"`
	PID int    `json:"pid"`
	// Leader says that it leads, and that its process has not died.
	Leader bool `json:"leader"`
}

// SubsetInfo describes one stored subset.
type SubsetInfo struct {
	Query    query.Query `json:"query"`
	Demands  int         `json:"demands"` // claims that need it now
	Settled  bool        `json:"settled"`
	Bytes    int64       `json:"bytes"` // when it was loaded
	LoadedAt time.Time   `json:"loaded_at,omitzero"`
	Failure  string      `json:"failure,omitempty"`
}

// Size returns the bytes in the file and in its write-ahead log. It reads neither.
func (db *DB) Size() (file, wal int64) { return db.store.DB.Size(), db.store.DB.WALSize() }

// Inventory names the file and the generations that are in use, for removing what a server keeps
// for the others.
func (db *DB) Inventory(ctx context.Context) (source.Inventory, error) {
	return db.store.Inventory(ctx)
}

// Inspect describes the whole file. It needs no claim, and scans the rows to size them.
func (db *DB) Inspect(ctx context.Context) (FileInfo, error) {
	file := db.store.DB
	info := FileInfo{Format: sqlite.FormatVersion, Bytes: file.Size(), WALBytes: file.WALSize(), Generations: []GenerationInfo{}}
	err := file.Read(ctx, func(tx *sqlite.Tx) (err error) {
		info.Outboxes, err = describeOutboxes(tx, wall.Now(db.store.Clock))
		if err != nil {
			return err
		}
		return db.eachGeneration(tx, func(g generation.Generation, a admit.Admission) error {
			described, err := db.describe(g, a)
			info.Generations = append(info.Generations, described)
			return err
		})
	})
	if err != nil {
		return FileInfo{}, err
	}
	return info, nil
}

func describeOutboxes(tx *sqlite.Tx, now time.Time) ([]OutboxInfo, error) {
	boxes, err := outbox.All(tx, now)
	all := []OutboxInfo{}
	for _, box := range boxes {
		c, err := box.Counts()
		if err != nil {
			return nil, err
		}
		inUse, err := box.InUse()
		if err != nil {
			return nil, err
		}
		if !now.Before(box.Lease.Time) {
			box.Sender = ""
		}
		if c != (outbox.Counts{}) {
			all = append(all, OutboxInfo{
				Collection: box.Collection, Scope: box.Scope, Identity: box.Server, Pending: c.Pending, Accepted: c.Accepted,
				Refused: c.Refused, Doubtful: c.Doubtful, Oldest: c.Oldest.Time, Failure: box.Failure, Sender: box.Sender, Stranded: !inUse,
			})
		}
	}
	return all, err
}

func (db *DB) eachGeneration(tx *sqlite.Tx, fn func(generation.Generation, admit.Admission) error) error {
	all, err := store.List(tx)
	for _, g := range all {
		if err == nil {
			err = fn(g, admit.Peek(tx, g.PhysicalID, wall.Now(db.store.Clock)))
		}
	}
	return err
}

func (db *DB) describe(g generation.Generation, a admit.Admission) (GenerationInfo, error) {
	snapshot, err := read.Take(a, &demand.Cache{})
	if err != nil {
		return GenerationInfo{}, err
	}
	s, stateErr := store.ReadState(a)
	rows, rowsErr := snapshot.Rows.Len()
	bytes, bytesErr := snapshot.Rows.Bytes()
	stored, tablesErr := snapshot.Rows.Tables()
	tables, describedErr := snapshot.Rows.WithDescribed(stored)
	claims, claimsErr := admit.List(a, g.PhysicalID)
	server, serverErr := store.ServerOf(a, g)
	if err := errors.Join(serverErr, stateErr, rowsErr, bytesErr, tablesErr, describedErr, claimsErr); err != nil {
		return GenerationInfo{}, err
	}
	info := GenerationInfo{
		Generation: g, Server: server, Role: s.Role, Evidence: s.Evidence,
		Version: s.Version, Term: s.Term, Rows: rows, Bytes: bytes, Staged: s.Staged,
		ConfirmedAt: s.ConfirmedAt.Time, Failure: s.Failure, Permanent: s.Permanent, FailingSince: s.FailingSince.Time, Claims: []ClaimInfo{},
		Tables: slices.DeleteFunc(tables, func(name string) bool { return name == "" }), Resync: s.Resync != 0, RetryAt: s.RetryAt(a.Now()),
	}
	if s.Leader != "" {
		info.Lease = s.Lease.Time
	}
	for _, c := range claims {
		info.Claims = append(info.Claims, ClaimInfo{
			Interval: Interval{Acquired: c.Acquired.Time, Expiry: c.Expiry.Time}, ID: c.ID, PID: c.PID,
			Leader: c.ID == s.Leader && db.store.Locked(g.PhysicalID, s.LeaderTerm),
		})
	}
	for _, subset := range snapshot.Catalog.Subsets {
		info.Subsets = append(info.Subsets, SubsetInfo{
			Query: subset.Query, Demands: subset.Demands, Settled: subset.Settled, Bytes: subset.Bytes,
			LoadedAt: subset.LoadedAt.Time, Failure: subset.Failure,
		})
	}
	return info, nil
}

// Check verifies SQLite's integrity and the engine's own invariants. If any is broken it
// returns [ErrDamaged], with a line for each that starts with the law's name.
func (db *DB) Check(ctx context.Context) error {
	var broken []string
	err := db.store.DB.Read(ctx, func(tx *sqlite.Tx) (err error) {
		if broken, err = store.CheckCatalog(tx); len(broken) > 0 || err != nil {
			return err
		}
		return db.eachGeneration(tx, func(_ generation.Generation, a admit.Admission) error {
			lines, err := store.CheckRows(a)
			if broken = append(broken, lines...); err == nil {
				_, err = read.Take(a, &demand.Cache{})
			}
			return err
		})
	})
	if len(broken) > 0 {
		return fmt.Errorf("%w\n%s", ErrDamaged, strings.Join(broken, "\n"))
	}
	if sqlite.IsDamage(err) && !errors.Is(err, ErrDamaged) { // such as an index's expression on a garbled row
		return fmt.Errorf("%w\nSQLite: %w", ErrDamaged, err)
	}
	return err
}
