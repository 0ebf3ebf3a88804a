package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/engine/adhoc"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// An Option is a setting for one use of a collection. A call ignores those that do not
// concern it, so one list can serve a collection everywhere.
type Option func(*settings)

type settings struct {
	session.Config
	maxAge      time.Duration
	subsetBytes int64
	commitBytes int
	partial     bool
	force       bool
	outboxLimit int
	mutators    []mutate.Mutator
	send        func(context.Context, source.Mutation) (source.Receipt, error)
	client      *http.Client
	credentials func(context.Context) (source.Credentials, error)
	columns     []adhoc.Declaration
	err         error
}

// Scope names whose copy this is, such as the signed-in user. Scopes share no rows. The
// default is the empty scope. It is stored, so it must not be a credential.
func Scope(scope string) Option { return func(s *settings) { s.Fingerprint.Scope = scope } }

// SchemaVersion numbers the app's idea of the rows. Each number gets its own copy.
func SchemaVersion(n int) Option { return func(s *settings) { s.Fingerprint.SchemaVersion = n } }

// Identity replaces the source's own name for what it copies, so that a server can move
// without its clients starting over. No setting of the source then tells two copies apart,
// so raise [SchemaVersion] with a change to the rows that it selects or to their keys. Nor does
// a key in the source's URL then tell users apart, so give each a [Scope].
func Identity(name string) Option { return func(s *settings) { s.Fingerprint.Identity = name } }

// Index declares an index on one field, or on several together, for every table of the collection.
// The fields may be those of [query.Fold], [query.Tuple], [query.Each] and [query.Words].
// A new one on a filled collection is built before the run starts, in short transactions. One that
// no run has declared for 30 days is dropped.
func Index(fields ...string) Option { return index(nil, fields) }

// TableIndex is [Index] for one table of a collection, so that the other tables do not pay for it.
func TableIndex(table string, fields ...string) Option { return index(&table, fields) }

func index(table *string, fields []string) Option {
	return func(s *settings) {
		index := store.Index{Table: table}
		for _, field := range fields {
			index.Fields = append(index.Fields, query.ParsePath(field))
		}
		s.err = cmp.Or(s.err, query.ValidateIndex(index.Fields))
		if table != nil {
			s.err = cmp.Or(s.err, change.CheckName(*table))
		}
		s.Indexes = append(s.Indexes, index)
	}
}

// Lifetime sets how long a claim lasts unless it is renewed. The default is 5 minutes.
func Lifetime(d time.Duration) Option { return func(s *settings) { s.Lifetime = d } }

// Lease sets how long a leader may be frozen before a follower takes over. The default
// is 10 seconds. A leader that has died is replaced at once.
func Lease(d time.Duration) Option { return func(s *settings) { s.Lease = d } }

// MaxAge skips the network while the copy's last confirmation is younger than d, across
// restarts too. [Run.WaitFresh] and [Run.Resync] ask the source regardless.
func MaxAge(d time.Duration) Option { return func(s *settings) { s.maxAge = d } }

// SubsetBytes bounds the rows of an on-demand collection. Past it, subsets that nobody
// demands are evicted, oldest first. The default is 256 MiB.
func SubsetBytes(n int64) Option { return func(s *settings) { s.subsetBytes = n } }

// CommitBytes bounds the changes of one commit that a run holds in memory. A larger commit goes into
// a hidden copy of the rows, which is slower and just as atomic. The default, which 0 stands for, is 12 MiB.
func CommitBytes(n int) Option { return func(s *settings) { s.commitBytes = n } }

// Partial makes reads answer from the rows that happen to be stored, where they would
// otherwise demand more or fail with [ErrNotReady]. The answer may lack rows.
func Partial() Option { return func(s *settings) { s.partial = true } }

// HTTPClient sets the client that the source uses.
func HTTPClient(c *http.Client) Option { return func(s *settings) { s.client = c } }

// Credentials sets where the source gets its headers and query parameters. It asks once,
// and again after a 401, unless the source says otherwise. They are never stored or logged.
func Credentials(get func(context.Context) (source.Credentials, error)) Option {
	return func(s *settings) { s.credentials = get }
}

const maxLifetime = 365 * 24 * time.Hour

func resolve(collection string, options []Option) (settings, error) {
	s := settings{subsetBytes: 256 << 20, outboxLimit: 100_000}
	s.Fingerprint.Collection, s.Fingerprint.Mode, s.Lifetime, s.Lease = collection, source.Eager, 5*time.Minute, 10*time.Second
	for _, option := range options {
		if option != nil {
			option(&s)
		}
	}
	err := cmp.Or(s.err, change.CheckName(s.Fingerprint.Collection), change.CheckName(s.Fingerprint.Scope))
	switch {
	case err != nil:
	case collection == "":
		err = errors.New("a collection needs a name")
	case min(s.Lifetime, s.Lease) < time.Millisecond || max(s.Lifetime, s.Lease) > maxLifetime:
		err = errors.New("a lifetime or a lease must be between a millisecond and a year")
	case s.maxAge < 0 || s.subsetBytes < 0 || s.commitBytes < 0 || s.outboxLimit < 0:
		err = errors.New("a maximum age or size cannot be negative")
	default:
		s.Lease = min(s.Lease, s.Lifetime)
		return s, nil
	}
	return s, fmt.Errorf("%w: %w", ErrInvalidOption, err)
}
