package oracle

// What the drivers of managed runs share: a line to a server, and runs on it.

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A line connects one run to a server, and keeps what the run has asked.
type line struct {
	server *enginetest.Server
	mode   source.Mode
	before func(context.Context, enginetest.Call) error // optional; may hold a request

	mu     sync.Mutex
	loads  []string // the key that each demand was for
	tokens []string // that each pull began from
}

func (l *line) source() enginetest.Source {
	return enginetest.Source{Server: l.server, Info: source.Info{Identity: identity, Mode: l.mode}, Before: l.note}
}

func (l *line) note(ctx context.Context, call enginetest.Call) error {
	l.mu.Lock()
	if call.Subset != nil {
		l.loads = append(l.loads, keyOf(*call.Subset))
	} else {
		l.tokens = append(l.tokens, string(call.Pull.Token))
	}
	l.mu.Unlock()
	if l.before == nil {
		return nil
	}
	return l.before(ctx, call)
}

// asked returns the loads, sorted, and the pulls since it was last called.
func (l *line) asked() (loads, tokens []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	loads, tokens, l.loads, l.tokens = l.loads, l.tokens, nil, nil
	slices.Sort(loads)
	return loads, tokens
}

// everything is the key of the demand for all rows.
const everything = "*"

// demandFor returns the query for the row that has key.
func demandFor(key string) query.Query {
	if key == everything {
		return query.Query{}
	}
	return query.Eq("key", key)
}

func keyOf(q query.Query) string {
	for _, key := range append([]string{everything}, keys...) {
		if demand.KeyOf(demandFor(key)) == demand.KeyOf(q) {
			return key
		}
	}
	return string(demand.KeyOf(q))
}

// sync starts a managed run, which is closed when the history ends.
func (r *rig) sync(p *process, l *line, lifetime time.Duration) *cache.Run {
	run := must(p.Sync(r.ctx, collection, l.source(), cache.Lifetime(lifetime)))
	r.closers = append(r.closers, func() { _ = run.Close() }) // the driver may have closed it
	return run
}

// find reads the rows that have these keys.
func (r *rig) find(run *cache.Run, keys ...string) stamps {
	var rows []row
	for _, key := range keys {
		rows = append(rows, must(cache.View[row](run).Find(r.ctx, demandFor(key)))...)
	}
	return stampsOf(rows)
}

// A run that has recovered privately soon takes a second claim, to move back to the head. A hook
// that fails this keeps it where it can be compared; it tries again at each change.
var errStayPrivate = errors.New("the way back to the head is shut")

func approachesHead(s sqltap.Statement) bool {
	return s.BeginsWrite() && calledFrom(".Approach")
}
