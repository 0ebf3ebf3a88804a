package rxdb_test

import (
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/rxdb"
)

// Clocks are those of a client, a server and a proxy. The last two run with the first, at an offset.
type clocks struct {
	local         *clock.Mock
	server, dated atomic.Int64
}

func newClocks() *clocks {
	c := &clocks{local: clock.NewMock()}
	c.local.Set(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC))
	return c
}

// stepBack moves the clock of a server that dates its own responses.
func (c *clocks) stepBack(d time.Duration) { c.dated.Store(c.server.Add(-int64(d))) }

func (c *clocks) start(t *testing.T) (url string) {
	at := func(offset *atomic.Int64) time.Time { return c.local.Now().Add(time.Duration(offset.Load())) }
	fake := newFakeAt(func() time.Time { return at(&c.server) })
	return serve(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Date", at(&c.dated).UTC().Format(http.TimeFormat))
		fake.ServeHTTP(w, req)
	}))
}

func TestChangesAfterTheServersClockHasSteppedBackArePulled(t *testing.T) {
	for name, away := range map[string]time.Duration{
		"it is still behind the checkpoint": time.Minute,
		"it has passed the checkpoint":      20 * time.Minute,
	} {
		t.Run(name, func(t *testing.T) {
			c := newClocks()
			r := newRig(t, c.start(t))
			r.db = enginetest.Open(t, enginetest.Blank(t), cache.Clock(c.local))
			r.sync(todo("a", 1), todo("b", 1), todo("c", 1))
			r.stop()
			c.stepBack(10 * time.Minute)
			r.put(todo("a", 2), with(todo("b", 1), "_deleted", true))
			c.local.Add(away)
			r.start()
			r.has("a=2 c=1")

			r.stop()
			r.put(todo("d", 1))
			c.local.Add(time.Minute)
			r.start()
			r.has("a=2 c=1 d=1")
		})
	}
}

// A puller makes each pull in a new process, so that no stream is open.
type puller struct {
	*testing.T
	*clocks
	line
	other peer
	token []byte
}

func newPuller(t *testing.T) *puller {
	p := &puller{T: t, clocks: newClocks()}
	p.other = newPeer(t, p.start(t))
	t.Cleanup(p.CloseIdleConnections)
	return p
}

// pull returns the keys that were written.
func (p *puller) pull() []string {
	env := newEnv(&p.line)
	env.Clock = p.local
	var w tape
	result, err := open(p, rxdb.Server{URL: p.other.url + "/todos/1"}, env).Pull(p.Context(), source.Request{Token: p.token}, &w)
	check(p, err)
	p.token = result.Token
	return slices.DeleteFunc(w.marks, func(mark string) bool { return mark == "checkpoint" })
}

// fill writes a document each second.
func (p *puller) fill(documents int) {
	for i := range documents {
		p.local.Add(time.Second)
		check(p, p.other.overwrite(todo(fmt.Sprint("old", i), 1)))
	}
}

func TestAFirstLoadAfterTheStepMissesNoLaterChange(t *testing.T) {
	p := newPuller(t)
	p.fill(1)
	p.stepBack(24 * time.Hour)
	p.pull()
	for i := range 100 { // more than a first request takes
		check(t, p.other.overwrite(todo(fmt.Sprint(i), 1)))
	}
	p.local.Add(time.Minute)
	if got := p.pull(); !slices.Contains(got, "0") || !slices.Contains(got, "99") {
		t.Errorf("it pulled %v", got)
	}
}

func TestClocksThatOnlyDifferCostLittle(t *testing.T) {
	const year = 365 * 24 * time.Hour
	for name, c := range map[string]struct {
		server, dated       time.Duration
		requests, documents int // at most, in each pull
	}{
		"they agree":            {0, 0, 1, 0},
		"the client is ahead":   {-year, -year, 1, 0},
		"the client is behind":  {year, year, 1, 0},
		"a proxy is ahead":      {0, year, 1, 0},
		"a proxy is behind":     {0, -30 * time.Second, 2, 8},
		"a proxy is far behind": {0, -year, 2, 8},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPuller(t)
			p.server.Store(int64(c.server))
			p.dated.Store(int64(c.dated))
			p.fill(50)
			p.pull()
			for range 3 {
				p.take()
				p.local.Add(time.Second)
				if got, asked := p.pull(), p.take(); len(got) > c.documents || len(asked) > c.requests {
					t.Fatalf("it pulled %v by %v", got, asked)
				}
			}
		})
	}
}

// The last page of a span goes past its end, and so may bring a write that is newer than the checkpoint.
func TestAnEventThatASpanHasOvertakenTakesNoRowBackInTime(t *testing.T) {
	const hour = 3_600_000
	l := &listener{T: t, streams: make(chan *io.PipeWriter, 2)}
	var next place // it is written just after the next request for a page
	env := newEnv(script(func(req *http.Request) (*http.Response, error) {
		resp, err := l.serve(req)
		if path.Base(req.URL.Path) == "pull" {
			l.newest = next
			resp.Header = http.Header{"Date": {time.UnixMilli(hour).UTC().Format(http.TimeFormat)}}
		}
		return resp, err
	}))
	env.Clock = &l.clock
	l.conn = open(t, rxdb.Server{URL: scripted}, env)
	l.token = fmt.Appendf(nil, `{"id":"m","lwt":%d}`, 9*hour)
	l.pull(source.Request{})
	l.pull(source.Request{Wait: true})
	stream := <-l.streams

	next = place{"x", 9*hour + 2}
	l.token = step(t, l.conn, source.Request{Token: l.token}, "x")
	_, _ = io.WriteString(stream, eventAt(9*hour+1, "x"))
	if l.pull(source.Request{Wait: true}); len(l.pulls) == 0 {
		t.Error("it wrote the older event over the row")
	}
}

// pull leaves in l.pulls only its own requests.
func (l *listener) pull(req source.Request) {
	l.Helper()
	req.Token, l.pulls = l.token, nil
	result, err := l.conn.Pull(enginetest.Context(l), req, &tape{})
	check(l, err)
	l.token = result.Token
}

// Events that were queued during a long pull or a backoff also lie behind the checkpoint.
func TestOnlyAStreamsFirstEventFromBehindCostsALongPull(t *testing.T) {
	const hour = 3_600_000
	l := newListener(t)
	l.token = fmt.Appendf(nil, `{"id":"m","lwt":%d}`, 9*hour)
	l.pull(source.Request{})
	l.pull(source.Request{Wait: true})
	stream := <-l.streams
	for i, want := range []int{6 * hour, 8*hour + 1 - 1000, 8*hour + 2 - 1000} {
		l.newest = place{"n", float64(9*hour + 1 + i)} // the collection is busy
		_, _ = io.WriteString(stream, eventAt(8*hour+i, "d"))
		l.pull(source.Request{Wait: true})
		equal(t, "the start of the pull", l.pulls[0], fmt.Sprint(want))
	}
}

// A proxy may date responses by a clock of its own, and then only an event shows the step.
func TestAnEventFromBehindTheCheckpointHoldsLaterPullsBack(t *testing.T) {
	const hour = 3_600_000
	l := newListener(t)
	l.token = step(t, l.conn, source.Request{Token: fmt.Appendf(nil, `{"id":"m","lwt":%d}`, 9*hour)}, "")
	l.pulls, l.newest = nil, place{"m", 9 * hour}
	l.waits("", fmt.Sprint(9*hour, "m"))
	stream := <-l.streams
	starts := func(req source.Request, want any) {
		t.Helper()
		l.pull(req)
		equal(t, "the first of "+strings.Join(l.pulls, " "), l.pulls[0], fmt.Sprint(want))
	}
	_, _ = io.WriteString(stream, eventAt(5*hour, "d"))
	starts(source.Request{Wait: true}, 3*hour) // for what changed before the stream opened
	starts(source.Request{}, 5*hour-1000)
	_, _ = io.WriteString(stream, eventAt(6*hour, "e"))
	starts(source.Request{Wait: true}, 5*hour-1000)

	l.newest = place{"f", 10 * hour} // the clock has passed the checkpoint
	starts(source.Request{}, 6*hour-1000)
	starts(source.Request{}, fmt.Sprint(10*hour, "f"))
}
