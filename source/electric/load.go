package electric

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/pushdown"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric/internal/wire"
)

const (
	// maxAhead bounds the snapshots and the answers in a token. See recheck.go for those that it forgets.
	maxAhead = 64
	// maxQuery is the longest query sent by GET, which every proxy passes on. Servers
	// commonly refuse twice as much.
	maxQuery = 4000
)

// A load is one call of Load.
type load struct {
	step      *step
	buffering bool
	served    served
	rows      *selection      // of the attempt
	oldest    mark            // of the attempt's snapshots, or zero
	only      map[string]bool // if not nil, the keys whose rows are to be written, and whether each has been
}

// Load implements [source.Loader].
func (c *conn) Load(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
	s, err := c.begin(req.Token, w)
	if err != nil {
		return source.Result{}, err
	}
	defer s.dropWaiting()
	l := &load{step: s, buffering: req.Phase == source.Buffering}
	if err := l.run(ctx, req.Subset); err != nil {
		return source.Result{}, c.client.Redact(err)
	}
	if l.buffering {
		return source.Result{Token: l.served.encode()}, nil
	}
	return source.Result{Token: l.step.at.encode()}, nil
}

func (l *load) run(ctx context.Context, subset query.Query) error {
	for {
		err := l.attempt(ctx, subset)
		if err == nil {
			return nil
		}
		if err = l.step.recover(ctx, err); err != nil {
			return err
		}
		if l.buffering {
			l.served = served{}
		} else if !l.step.at.placed() {
			return l.step.catchUp(ctx, false) // after a reset the engine asks for each demand again
		}
	}
}

func (l *load) attempt(ctx context.Context, subset query.Query) error {
	if !l.step.at.placed() { // the handle and the schema are not known yet
		l.step.at.Offset = fromNow
		if err := l.step.exchange(ctx, false, true); err != nil {
			return err
		}
	}
	if subset.Table != "" {
		return nil // a shape's rows are all in the default table
	}
	l.rows, l.oldest = newSelection(subset), mark{}
	if err := l.followAll(ctx, subset); err != nil || l.oldest == (mark{}) {
		return err
	}
	l.step.at.Answers = append(l.step.at.Answers, answer{l.oldest, fetch.SubsetDigest(subset), l.rows.edge()})
	l.step.at.trim()
	return nil
}

// followAll makes the requests for a subset, and makes safer ones if a guess may have been wrong.
func (l *load) followAll(ctx context.Context, subset query.Query) error {
	guessedWrong, err := l.followPlans(ctx, pushdown.Plans(l.step.schema, subset, true))
	if guessedWrong {
		_, err = l.followPlans(ctx, pushdown.Plans(l.step.schema, subset, false))
	}
	return err
}

func (l *load) followPlans(ctx context.Context, plans []*pushdown.Plan) (guessedWrong bool, err error) {
	for _, plan := range plans {
		if err := l.follow(ctx, plan); err != nil {
			return plan.Guessed() && refuses(err, `"subset"`) || plan.UsesLike() && ctx.Err() == nil && queryFailed(err), err
		}
	}
	return false, nil
}

// queryFailed reports whether err is how Electric shows an error of Postgres's: by a 500, or by
// cutting the response off.
func queryFailed(err error) bool {
	return retry.HasStatus(err, http.StatusInternalServerError) || errors.Is(err, source.ErrMalformed) || errors.Is(err, io.EOF)
}

func (l *load) follow(ctx context.Context, plan *pushdown.Plan) error {
	if err := l.fetch(ctx, plan.First(), plan.Saw); err != nil {
		return err
	}
	return l.fetch(ctx, plan.Second(), func(string, []byte) {})
}

// fetch puts the rows of one request.
func (l *load) fetch(ctx context.Context, r *pushdown.Request, saw func(key string, row []byte)) error {
	if r == nil {
		return nil
	}
	resp, err := l.step.subset(ctx, r)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	snapshot, err := l.step.readRows(resp.Body, func(snapshot wire.Snapshot, m *wire.Message) error {
		saw(m.Key, m.Row)
		l.rows.saw(m)
		return l.put(ctx, snapshot, m)
	})
	if err == nil {
		l.remember(snapshot)
	}
	return err
}

// errUnseen marks a snapshot that is behind the log. Taking its rows would undo a commit that the log will not repeat.
var errUnseen = errors.New("a commit that Electric has sent is not visible in Postgres; it may be waiting for a synchronous standby, " +
	"or else the database has been rewound and the collection needs a Resync")

// readRows gives each row of a subset's response to put, and returns its snapshot.
func (s *step) readRows(body io.Reader, put func(wire.Snapshot, *wire.Message) error) (wire.Snapshot, error) {
	check := func(snapshot wire.Snapshot) error {
		const soon = 1 << 24 // an ID that is further ahead is an old one, from before a wraparound
		next := uint64(snapshot.Max)
		if last := wire.Widen(s.at.Last, next); s.at.Last != 0 && !snapshot.Holds(last) && last < next+soon {
			return errUnseen
		}
		return nil
	}
	snapshot, err := wire.ReadSubset(body, s.schema, func(snapshot wire.Snapshot, m *wire.Message) error {
		if err := check(snapshot); err != nil || m.Kind != wire.Insert {
			return err
		}
		return put(snapshot, m)
	})
	return snapshot, cmp.Or(err, check(snapshot))
}

// subset makes a subset request, and returns its response if that is a success. The log's offset
// stays where it is: taking the response's would skip changes to other subsets.
func (s *step) subset(ctx context.Context, r *pushdown.Request) (*http.Response, error) {
	if err := s.checkSpelling(); err != nil {
		return nil, err
	}
	params, body := s.encode(r)
	bust(params) // a cached snapshot could be older than the offset
	resp, err := s.send(ctx, params, body)
	if err != nil {
		return nil, err
	}
	if err = s.accept(resp); err == nil {
		return resp, nil
	}
	_ = resp.Body.Close()
	tooLong := retry.HasStatus(err, http.StatusRequestURITooLong) || retry.HasStatus(err, http.StatusRequestHeaderFieldsTooLarge)
	if tooLong && body == nil {
		s.shortURLs.Store(true)
		return s.subset(ctx, r)
	}
	return nil, err
}

// encode returns r as the parameters of a GET, or else as the body of a POST.
func (s *step) encode(r *pushdown.Request) (params url.Values, body any) {
	params = s.position()
	params.Set("subset__where", r.Where)
	if len(r.Params) > 0 {
		values, _ := json.Marshal(r.Params) // strings always marshal
		params.Set("subset__params", string(values))
	}
	if r.Limit > 0 {
		params.Set("subset__order_by", r.OrderBy)
		params.Set("subset__limit", strconv.Itoa(r.Limit))
	}
	if len(params.Encode()) > maxQuery || s.shortURLs.Load() {
		return s.position(), r
	}
	return params, nil
}

func (l *load) put(ctx context.Context, snapshot wire.Snapshot, m *wire.Message) error {
	if l.buffering {
		l.served.add(m.Key, m.Row)
		return l.step.w.Write(ctx, source.Change{Op: source.Put, Key: m.Key, Value: m.Row})
	}
	l.step.at.noteTags(m)
	if l.only != nil {
		if _, wanted := l.only[m.Key]; !wanted {
			return nil
		}
		l.only[m.Key] = true
	}
	return l.step.w.Write(ctx, insertion(m, rowMeta{Snapshot: markOf(snapshot), InProgress: snapshot.InProgress}))
}

func (l *load) remember(snapshot wire.Snapshot) {
	l.served.Snapshot = snapshot
	l.oldest = cmp.Or(l.oldest, markOf(snapshot))
	if l.step.at.Base == nil {
		l.step.at.Base = &snapshot // every later subset holds what the first one does
	}
	if !slices.ContainsFunc(l.step.at.Ahead, func(ahead wire.Snapshot) bool { return markOf(ahead) == markOf(snapshot) }) {
		l.step.at.Ahead = append(l.step.at.Ahead, snapshot)
		l.step.at.trim()
	}
}
