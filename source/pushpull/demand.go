package pushpull

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/claimcache/claimcache/internal/base/spool"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

var (
	errNoQueries = source.Permanent(errors.New("the server ignores named queries, so it cannot be synced on demand"))
	errNotWhole  = source.Permanent(errors.New("the server sent an update, but syncing on demand needs whole rows"))

	// errCleared ends a patch that replaces the rows of named queries.
	errCleared = errors.New("the server started over")
)

// A demand is a named query that the server follows, for the subsets loaded through it.
type demand struct {
	wire.Query
	Subsets []string `json:"subsets"` // digests
	// TakesNoWindow says that the server was asked for a window of it, and sent it whole.
	TakesNoWindow bool `json:"whole,omitempty"`

	canonicalArgs []byte
}

func newDemand(q wire.Query, subsets ...string) demand {
	return demand{Query: q, Subsets: subsets, canonicalArgs: canonical(q.Args)}
}

// named is never nil, which would ask for the server's default queries.
func named(demands []demand) []wire.Query {
	queries := make([]wire.Query, len(demands))
	for i, d := range demands {
		queries[i] = d.Query
	}
	return queries
}

// needed returns the demands that a stored subset still needs.
func (c *conn) needed(demands []demand, subsets []query.Query) (kept []demand) {
	stored := make(map[string]bool, len(subsets))
	for _, subset := range c.memo.digestsOf(subsets) {
		stored[subset] = true
	}
	kept = make([]demand, 0, len(demands))
	for _, d := range demands {
		d.Subsets = slices.DeleteFunc(slices.Clone(d.Subsets), func(s string) bool { return !stored[s] })
		if len(d.Subsets) > 0 {
			kept = append(kept, d)
		}
	}
	return kept
}

// follow pulls the named queries of the stored subsets.
func (c *conn) follow(ctx context.Context, t *token, subsets []query.Query, w source.Writer) error {
	kept := c.needed(t.Demands, subsets)
	_, err := c.want(ctx, t, kept, func(op *wire.Operation) error { return apply(ctx, w, op) })
	return c.startOverIfCleared(ctx, t, w, c.blame(ctx, *t, kept, subsets, err))
}

// Load implements [source.Loader].
func (c *conn) Load(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
	q, err := c.name(req.Subset)
	if err != nil {
		return source.Result{}, source.Permanent(err)
	}
	t, restarted, err := c.resume(ctx, req.Token, req.Client, w)
	switch {
	case err != nil:
	case restarted:
		err = errCleared
	default:
		err = c.load(ctx, &t, q, req, w)
	}
	if err = c.startOverIfCleared(ctx, &t, w, err); err != nil {
		return source.Result{}, c.client.Redact(err)
	}
	return source.Result{Token: c.memo.encode(t)}, nil
}

func (c *conn) name(subset query.Query) (wire.Query, error) {
	q, err := c.onDemand(subset)
	if err != nil {
		return wire.Query{}, fmt.Errorf("no named query for this subset: %w", err)
	}
	encoded, err := q.encode()
	encoded.Window = windowOf(subset, q)
	return encoded, err
}

// sameAs returns the test of whether a demand has q's name and arguments.
func sameAs(q wire.Query) func(demand) bool {
	args := canonical(q.Args)
	return func(d demand) bool { return d.Name == q.Name && bytes.Equal(d.canonicalArgs, args) }
}

// load writes the answer to q, and whatever else has changed.
func (c *conn) load(ctx context.Context, t *token, q wire.Query, req source.LoadRequest, w source.Writer) error {
	if q.Window != nil {
		if err := c.loadWindow(ctx, t, q, req, w); !errors.Is(err, errNoWindow) {
			return err
		}
		q.Window = nil
	}
	same := sameAs(q)
	isQ := func(d demand) bool { return d.Window == nil && same(d) }
	followed := slices.ContainsFunc(t.Demands, isQ)
	d, others := newDemand(q), c.needed(t.Demands, req.Subsets)
	if followed {
		if i := slices.IndexFunc(others, isQ); i >= 0 {
			d = others[i]
			others = slices.Delete(others, i, i+1)
		}
	}
	if subset := fetch.SubsetDigest(req.Subset); !slices.Contains(d.Subsets, subset) {
		d.Subsets = append(d.Subsets, subset)
	}
	write := func(op *wire.Operation) error { return apply(ctx, w, op) }
	add := c.add
	if followed {
		add = c.addAgain
	}
	return c.blameLoad(ctx, *t, d, others, req.Subsets, add(ctx, t, d, others, write))
}

// add pulls a named query that is new to the server, beside others.
func (c *conn) add(ctx context.Context, t *token, d demand, others []demand, write sink) error {
	demands := append(slices.Clip(others), d)
	demands[len(others)].Again = true // since another name may stand for the same query
	moved, err := c.want(ctx, t, demands, write)
	demands[len(others)].Again = false
	if err == nil && !moved {
		return errNoQueries
	}
	return err
}

// addAgain is add for a named query that the server follows already.
func (c *conn) addAgain(ctx context.Context, t *token, d demand, others []demand, write sink) error {
	// The engine has kept only part of its answer, and the server sends a whole answer only
	// to a query that is new. So it is dropped and added again. An answer lists each row
	// once, so the first patch waits, and yields to the second.
	var first spool.Queue[wire.Operation]
	defer first.Close()
	if _, err := c.want(ctx, t, others, first.Add); err != nil {
		return err
	}
	written := map[[16]byte]bool{}
	err := c.add(ctx, t, d, others, func(op *wire.Operation) error {
		written[keyDigest(op)] = true
		return write(op)
	})
	if err != nil {
		return err
	}
	return first.Each(func(op *wire.Operation) error {
		if written[keyDigest(op)] {
			return nil
		}
		return write(op)
	})
}

func keyDigest(op *wire.Operation) [16]byte {
	sum := sha256.Sum256([]byte(op.Key))
	return [16]byte(sum[:])
}

// want pulls with demands in place of t's.
func (c *conn) want(ctx context.Context, t *token, demands []demand, each sink) (moved bool, err error) {
	fresh := isNull(t.Cookie)
	moved, err = c.exchange(ctx, t, named(demands), func(op *wire.Operation) error {
		switch {
		case op.Op == wire.OpClear && fresh:
			return nil // there is nothing to clear
		case op.Op == wire.OpClear:
			return errCleared
		case op.Op == wire.OpUpdate:
			return errNotWhole
		case op.Op == wire.OpPut && len(demands) == 0:
			return errNoQueries
		}
		return each(op)
	})
	if err == nil {
		t.Demands = demands
	}
	return moved, err
}

// startOverIfCleared takes a new cookie for no named queries. The engine then loads the
// subsets that are still demanded, which would fetch the rest of the cleared patch again.
func (c *conn) startOverIfCleared(ctx context.Context, t *token, w source.Writer, err error) error {
	if !errors.Is(err, errCleared) {
		return err
	}
	if err := w.Reset(ctx); err != nil {
		return err
	}
	t.Cookie, t.Demands = nil, nil
	_, err = c.want(ctx, t, nil, func(*wire.Operation) error { return nil })
	return err
}
