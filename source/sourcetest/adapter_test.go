package sourcetest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A flaw is the one thing that a hostile adapter does wrong.
type flaw int

const (
	honest flaw = iota
	settlesWithoutRows
	emptySuccessInReset
	ignoresServed
	ignoresContext
	swallowsCancellation
	readyAfterOnePage
	asksInDescribe
	changesIdentity
	subscribesLate
	cachesTooLong
	neverResumes
	keepsHalfAReset
	clearsThenFills
	ignoresWriteErrors
	neverUnsubscribes
	unsubscribesTwice
	unsubscribesAll
	leavesARequest
	confirmsEarly
	failsWhenFull
	failsWithARefusedSubset
	cutsLongLists
	capsWindows
	replaysOldRows
)

// A toy is a server in memory and its adapter, in any mode. It is polled, sends a whole set
// in two pages, and on demand sends changes only while it has a subscription.
type toy struct {
	mode    source.Mode
	flaw    flaw
	gate    *Gate
	history context.Context

	mu         sync.Mutex
	rows       map[int]Row
	log        []int // the row of each transaction
	epoch      int
	subscribed map[string]bool
	acquired   int
	most       int          // subsets, if not 0
	refused    map[int]bool // groups
	former     map[int]Row  // each row before its last update
	replayed   bool
}

type toyToken struct {
	Epoch, Seq int
	Told       int // the last transaction reported
	At         time.Time
}

func toyHarness(mode source.Mode, f flaw) Harness {
	h := Harness{Name: "toy", Mode: mode, Restricts: true, Lacks: map[Capability]string{OrderedLoading: "a load gets every row"}}
	h.Start = func(t testing.TB, gate *Gate) Backend {
		y := &toy{mode: mode, flaw: f, gate: gate, history: t.Context(), rows: map[int]Row{}, epoch: 1, subscribed: map[string]bool{}}
		y.refused, y.former = map[int]bool{}, map[int]Row{}
		put := func(r Row) (source.Receipt, error) {
			return y.commit(r.Num, func() { y.former[r.Num], y.rows[r.Num] = y.rows[r.Num], r })
		}
		return Backend{
			Source: y, Insert: put, Update: put,
			Delete:   func(r Row) (source.Receipt, error) { return y.commit(r.Num, func() { delete(y.rows, r.Num) }) },
			Reset:    func() error { y.locked(func() { y.epoch++ }); return nil },
			Limit:    func(n int) error { y.locked(func() { y.most = n }); return nil },
			Refuse:   func(group int, refused bool) error { y.locked(func() { y.refused[group] = refused }); return nil },
			Acquired: func() (n int) { y.locked(func() { n = y.acquired }); return n },
		}
	}
	return h
}

func (y *toy) locked(f func()) {
	y.mu.Lock()
	defer y.mu.Unlock()
	f()
}

func (y *toy) commit(num int, change func()) (r source.Receipt, err error) {
	y.locked(func() {
		change()
		y.log = append(y.log, num)
		r.Transaction = uint64(len(y.log))
	})
	return r, nil
}

// A toyAnswer is the server as one request found it.
type toyAnswer struct {
	at   toyToken
	rows map[int]Row
	log  []int
}

func (y *toy) ask(ctx context.Context, also func()) (a toyAnswer, err error) {
	if y.flaw == ignoresContext {
		ctx = context.WithoutCancel(ctx)
	}
	err = y.gate.Do(ctx, func() error {
		y.locked(func() {
			also()
			a = toyAnswer{toyToken{Epoch: y.epoch, Seq: len(y.log)}, maps.Clone(y.rows), slices.Clone(y.log)}
			if y.mode == source.OnDemand && len(y.subscribed) == 0 {
				a.log = make([]int, len(a.log))
			}
		})
		return nil
	})
	return a, err
}

func (y *toy) Describe() (info source.Info, err error) {
	info = source.Info{Identity: "toy", Mode: y.mode, Every: time.Second}
	info.Subsets = map[source.Mode]source.Phases{source.OnDemand: source.Streaming, source.Progressive: source.Buffering}[y.mode]
	switch y.flaw {
	case asksInDescribe:
		_, err = y.ask(context.Background(), func() {})
	case changesIdentity:
		info.Identity = rand.Text()
	}
	return info, err
}

func (y *toy) Open(_ context.Context, env source.Env) (source.Conn, error) {
	if y.flaw == leavesARequest {
		asked := make(chan struct{})
		go func() {
			_ = y.gate.Do(context.Background(), func() error {
				close(asked)
				<-y.history.Done()
				return nil
			})
		}()
		<-asked
	}
	return toyConn{y, env.Clock}, nil
}

type toyConn struct {
	*toy
	clock source.Clock
}

func (toyConn) Close() error { return nil }

func (c toyConn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	var from toyToken
	_ = json.Unmarshal(req.Token, &from) // nil is the zero token
	if c.flaw == ignoresServed && req.Served != nil || c.flaw == cachesTooLong && c.clock.Now().Sub(from.At) < time.Minute {
		return source.Result{Token: req.Token}, nil
	}
	a, err := c.ask(ctx, func() { c.unsubscribe(req.Subsets) })
	if err = cmp.Or(err, c.admit(req.Subsets)); err != nil {
		return source.Result{}, err
	}
	if c.flaw == replaysOldRows && req.Early && !req.Lagging && len(req.Subsets) > 0 && !c.replayed {
		c.locked(func() { c.replayed, a.rows = true, maps.Clone(c.former) })
		from.Seq = 0
		return source.Result{Token: from.result().Token, Early: true}, c.write(ctx, w, a, hot)
	}
	switch {
	case from.Epoch != a.at.Epoch || c.flaw == neverResumes:
		err = c.startOver(ctx, from, &a, w)
	case c.flaw == confirmsEarly && from.Told < a.at.Seq:
		a.at.Seq = from.Seq
	default:
		err = c.write(ctx, w, a, a.log[from.Seq:]...)
	}
	a.at.Told, a.at.At = len(a.log), c.clock.Now()
	result := a.at.result()
	for id := from.Seq; id < len(a.log); id++ {
		result.Transactions = append(result.Transactions, uint64(id+1))
	}
	return result, err
}

func (t toyToken) result() source.Result {
	token, _ := json.Marshal(t)
	return source.Result{Token: token}
}

func (c toyConn) startOver(ctx context.Context, from toyToken, a *toyAnswer, w source.Writer) error {
	if err := w.Reset(ctx); err != nil || c.mode == source.OnDemand {
		return err
	}
	if c.flaw == clearsThenFills && from.Epoch != 0 {
		a.at.Seq = 0
		return nil
	}
	if err := c.write(ctx, w, *a, 1, 2, 3, 4, 5); err != nil || c.flaw == readyAfterOnePage {
		return err
	}
	second, err := c.ask(ctx, func() {})
	switch {
	case err != nil && c.flaw == keepsHalfAReset:
		return nil
	case err != nil:
		return err
	case c.flaw == subscribesLate:
		a.at = second.at
	}
	return c.write(ctx, w, second, 6, 7, 8, 9, 10, 11)
}

func (c toyConn) write(ctx context.Context, w source.Writer, a toyAnswer, nums ...int) error {
	for _, num := range nums {
		change := source.Change{Op: source.Delete, Key: query.Key(num)}
		if row, found := a.rows[num]; found {
			change.Op = source.Put
			change.Value, _ = json.Marshal(row)
		}
		if err := w.Write(ctx, change); err != nil && c.flaw != ignoresWriteErrors {
			return err
		}
	}
	return nil
}

func (c toyConn) Load(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
	a, err := c.ask(ctx, func() { c.subscribe(req.Subset) })
	var from toyToken
	_ = json.Unmarshal(req.Token, &from)
	switch gone := req.Phase == source.Streaming && from.Epoch != a.at.Epoch; {
	case err != nil && c.flaw == swallowsCancellation, c.flaw == settlesWithoutRows:
		return from.result(), nil
	case err != nil:
		return source.Result{}, err
	case gone && c.flaw == emptySuccessInReset:
		return a.at.result(), nil
	case gone:
		return a.at.result(), w.Reset(ctx)
	}
	if c.refuses(req.Subset) {
		return source.Result{}, source.Permanent(errRefused)
	}
	nums := slices.Sorted(maps.Keys(a.rows))
	switch values := req.Subset.Filter.Values; {
	case c.flaw == cutsLongLists && len(values) > 100:
		nums = slices.DeleteFunc(nums, func(num int) bool { return !slices.ContainsFunc(values[:100], isNumber(num)) })
	case c.flaw == capsWindows && req.Subset.Order != nil:
		slices.SortStableFunc(nums, func(x, y int) int { return a.rows[x].Pos - a.rows[y].Pos })
		nums = nums[:windowRows]
	}
	return from.result(), c.write(ctx, w, a, nums...)
}

func isNumber(n int) func(query.Value) bool {
	return func(v query.Value) bool { return fmt.Sprint(v.Any()) == fmt.Sprint(n) }
}

var errRefused = errors.New("the server says no")

func (y *toy) refuses(subset query.Query) (refused bool) {
	y.locked(func() {
		for group, is := range y.refused {
			refused = refused || is && subset.Filter.Field.String() == "grp" && slices.ContainsFunc(subset.Filter.Values, isNumber(group))
		}
	})
	return refused
}

// admit returns why the server will not follow subsets, if it will not.
func (y *toy) admit(subsets []query.Query) error {
	var full bool
	y.locked(func() { full = y.most > 0 && len(subsets) > y.most })
	refused := slices.DeleteFunc(slices.Clone(subsets), func(q query.Query) bool { return !y.refuses(q) })
	switch {
	case full && y.flaw == failsWhenFull, len(refused) > 0 && y.flaw == failsWithARefusedSubset:
		return source.Permanent(errRefused)
	case full:
		return source.ErrTooManySubsets
	case len(refused) > 0:
		return &source.SubsetError{Subsets: refused, Err: errRefused}
	}
	return nil
}

func subscription(q query.Query) string {
	text, err := json.Marshal(q)
	return fmt.Sprint(string(text), err)
}

func (y *toy) subscribe(q query.Query) {
	if name := subscription(q); !y.subscribed[name] {
		y.subscribed[name] = true
		y.acquired++
	}
}

func (y *toy) unsubscribe(keep []query.Query) {
	for name := range y.subscribed {
		if y.flaw == neverUnsubscribes || slices.ContainsFunc(keep, func(q query.Query) bool { return subscription(q) == name }) {
			continue
		}
		delete(y.subscribed, name)
		y.acquired--
		switch y.flaw {
		case unsubscribesTwice:
			y.acquired--
		case unsubscribesAll:
			clear(y.subscribed)
		}
	}
}
