package rxdb_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/internal/testkit/clocktest"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/rxdb"
)

// A listener is a connection whose stream and clock are in the test's hands.
type listener struct {
	*testing.T
	conn    source.Conn
	token   []byte
	pulls   []string            // where each began
	streams chan *io.PipeWriter // one for each opening
	asked   atomic.Int64        // requests for the stream
	clock   clocktest.Clock
	newest  place // of the one document that pulls find, if it is set
	broken  int   // if set, the stream's request gets this status and no stream
}

// pause moves the clock from timer to timer until the stream is asked for again, and returns how long that took.
func (l *listener) pause() time.Duration {
	l.Helper()
	ctx := enginetest.Context(l)
	check(l, clocktest.Idle(ctx))
	began, asked := l.clock.Now(), l.asked.Load()
	for l.asked.Load() == asked {
		if !l.clock.Next() {
			l.Fatal("the stream is never asked for again")
		}
		check(l, clocktest.Idle(ctx))
	}
	return l.clock.Now().Sub(began)
}

func (l *listener) serve(req *http.Request) (*http.Response, error) {
	if q := req.URL.Query(); path.Base(req.URL.Path) == "pull" {
		l.pulls = append(l.pulls, q.Get("lwt")+q.Get("id"))
		if lwt, _ := strconv.ParseFloat(q.Get("lwt"), 64); lwt < l.newest.LWT {
			return answer(http.StatusOK, encode(page{[]doc{todo(l.newest.ID, 1)}, l.newest})), nil
		}
		return answer(http.StatusOK, fmt.Sprintf(`{"documents":[],"checkpoint":{"id":%q,"lwt":%s}}`, q.Get("id"), q.Get("lwt"))), nil
	}
	l.asked.Add(1)
	if l.broken != 0 {
		return answer(l.broken, ""), nil
	}
	body, stream := io.Pipe()
	context.AfterFunc(req.Context(), func() { _ = stream.Close() })
	l.streams <- stream
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: body}, nil
}

const listenerBatch = 3

// newListener has caught up at the time 10, with the document m.
func newListener(t *testing.T) *listener {
	l := &listener{T: t, streams: make(chan *io.PipeWriter, 2)}
	env := newEnv(script(l.serve))
	env.Clock = &l.clock
	l.conn = open(t, rxdb.Server{URL: scripted, PageSize: listenerBatch}, env)
	l.token = step(t, l.conn, source.Request{Token: []byte(`{"id":"m","lwt":10}`)}, "")
	l.pulls = nil
	return l
}

func (l *listener) waits(writes, pulls string) {
	l.Helper()
	l.token = step(l, l.conn, source.Request{Token: l.token, Wait: true}, writes)
	equal(l, "the pulls", strings.Join(l.pulls, " "), pulls)
	l.pulls = nil
}

// listen opens the stream, and returns how to write to it.
func (l *listener) listen() (stream *io.PipeWriter, emit func(string)) {
	l.waits("", "10m")
	stream = <-l.streams
	var writing sync.WaitGroup
	l.Cleanup(writing.Wait)
	return stream, func(text string) {
		writing.Wait()
		writing.Go(func() { _, _ = io.WriteString(stream, text) })
	}
}

func eventAt(lwt int, id string) string {
	return "data: " + encode(page{[]doc{todo(id, 1)}, place{id, float64(lwt)}}) + "\n\n"
}

func TestStreamAppliesRecordedEventsWithoutAPull(t *testing.T) {
	l := newListener(t)
	_, emit := l.listen()
	emit(recorded(t, "insert").Stream)
	l.waits("d", "")
	emit("\uFEFF\r\n: a comment\r\n\r\nevent: ping\r\ndata: 1\r\n\r\n" + strings.ReplaceAll(recorded(t, "delete").Stream, "\n", "\r\n"))
	l.waits("-c", "")
	emit("data: \"RESYNC\"\n\n")
	l.waits("", "10m")
}

func TestStreamTakesNoRowBackInTime(t *testing.T) {
	l := newListener(t)
	_, emit := l.listen()
	l.token = step(t, l.conn, source.Request{Token: []byte(`{"id":"b","lwt":5000}`)}, "")
	l.pulls = nil
	emit(eventAt(15, "a") + eventAt(5000, "b") + eventAt(5001, "c")) // a pull has overtaken two
	l.waits("c", "")
	emit(eventAt(5000, "a")) // at the checkpoint's own time
	l.waits("", "4000")
}

// A pushed batch is one event, with the time of its last document. The others are older.
func TestStreamPullsAllOfAWriteFromBehindTheCheckpoint(t *testing.T) {
	l := newListener(t)
	l.token = step(t, l.conn, source.Request{Token: []byte(`{"id":"m","lwt":6000}`)}, "")
	l.pulls = nil
	l.waits("", "6000m")
	_, _ = io.WriteString(<-l.streams, eventAt(5000, "d")) // the server's clock has stepped back a little
	l.waits("", "4000")
}

// The server awaits its authHandler for each event, and sends whichever is ready first.
func TestStreamLosesNoEventThatAnotherHasPassed(t *testing.T) {
	for name, then := range map[string]func(*listener, func(string)){
		"it comes late": func(l *listener, emit func(string)) {
			emit(eventAt(15, "b"))
			l.waits("", "10m")
		},
		"a confirmation is ahead of it": func(l *listener, _ func(string)) {
			step(l, l.conn, source.Request{Token: l.token}, "")
			equal(l, "the pulls", strings.Join(l.pulls, " "), "10m")
		},
		"the run restarts": func(l *listener, _ func(string)) {
			step(l, open(l, rxdb.Server{URL: scripted}, newEnv(script(l.serve))), source.Request{Token: l.token}, "")
			equal(l, "the pulls", strings.Join(l.pulls, " "), "10m")
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newListener(t)
			_, emit := l.listen()
			emit(eventAt(20, "a"))
			l.waits("a", "")
			then(l, emit)
		})
	}
}

func TestStreamStaysWithinABatchOfTheCheckpoint(t *testing.T) {
	l := newListener(t)
	_, emit := l.listen()
	for i := range 2 * (listenerBatch + 1) {
		if emit(eventAt(20+i, "a")); i%(listenerBatch+1) == listenerBatch {
			l.waits("", "10m")
		} else {
			l.waits("a", "")
		}
	}
}

func TestStreamEventsOfAStepThatWasNotCommittedArePulled(t *testing.T) {
	l := newListener(t)
	_, emit := l.listen()
	committed := l.token
	emit(eventAt(20, "a"))
	l.waits("a", "")
	l.token = committed
	l.waits("", "10m")
}

func TestStreamThatEndsIsPulledForAndOpenedAgain(t *testing.T) {
	for name, text := range map[string]string{
		"cut off":        strings.TrimSpace(eventAt(20, "a")),
		"malformed":      `data: {"documents":[{"id":"a"}]}` + "\n\n" + eventAt(20, "a"),
		"too long":       "data: " + strings.Repeat(" ", 4<<20) + eventAt(20, "a")[5:],
		"session ending": `{"code":401,"error":true,"message":"Unauthorized"}`,
	} {
		t.Run(name, func(t *testing.T) {
			l := newListener(t)
			stream, _ := l.listen()
			_, _ = io.WriteString(stream, text) // the reader may hang up first
			check(t, stream.Close())
			l.waits("", "10m")
			l.pause()
			_, emit := l.listen()
			emit(eventAt(30, "b"))
			l.waits("b", "")
		})
	}
}

func TestStreamThatDoesNotWorkLeavesPolling(t *testing.T) {
	for _, status := range []int{http.StatusNotFound, http.StatusOK} {
		l := newListener(t)
		l.broken = status
		for _, ceiling := range []time.Duration{500, 1000, 2000, 4000, 8000, 16000, 30000, 30000} {
			l.waits("", "10m")
			ceiling *= time.Millisecond
			if length := l.pause(); length < ceiling/2 || length > ceiling {
				t.Fatalf("it pauses for %v, want up to %v", length, ceiling)
			}
		}
		l.waits("", "10m")
	}
}

func TestStreamWaitEndsWithItsContext(t *testing.T) {
	l := newListener(t)
	l.listen()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := l.conn.Pull(ctx, source.Request{Token: l.token, Wait: true}, &tape{})
	equal(t, "it was cancelled", errors.Is(err, context.Canceled), true)
}
