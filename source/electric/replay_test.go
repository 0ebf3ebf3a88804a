package electric_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/internal/recording"
)

// A player serves a recording's steps in order, as far as it has been given them.
type player struct {
	testing.TB
	url  string
	idle chan struct{} // gets a value for each long poll past those steps

	mu     sync.Mutex
	steps  []recording.Step
	subset recording.Step // the answer to every subset request
}

func newPlayer(tb testing.TB) *player {
	p := &player{TB: tb, idle: make(chan struct{}, 100)}
	srv := httptest.NewServer(p)
	tb.Cleanup(srv.Close)
	p.url = srv.URL
	return p
}

func (p *player) give(steps ...recording.Step) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.steps = append(p.steps, steps...)
}

func (p *player) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	step, found := p.next(r)
	if !found {
		p.idle <- struct{}{}
		<-r.Context().Done()
		return
	}
	w.Header().Set("electric-cursor", "0") // for a step that was not recorded live
	for name, value := range step.Headers {
		w.Header().Set(name, value)
	}
	w.WriteHeader(step.Status)
	_, _ = io.WriteString(w, step.Body)
}

func (p *player) next(r *http.Request) (step recording.Step, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	asked := r.URL.Query()
	switch {
	case p.subset.Body == "":
	case asked.Has("subset__where"):
		return p.subset, true
	case asked.Has("live"):
		return step, false // loads cancel long polls, which would lose a step
	}
	if len(p.steps) > 0 {
		step, p.steps = p.steps[0], p.steps[1:]
		for name, want := range step.Request.Query {
			// Whether to wait is the client's choice, and a restart changes it.
			if got := asked.Get(name); got != want && name != "live" && name != "cursor" {
				p.Errorf("the request has %s=%q, and the recorded one %q", name, got, want)
			}
		}
		return step, true
	}
	if asked.Has("live") {
		return step, false
	}
	headers := map[string]string{"electric-handle": asked.Get("handle"), "electric-offset": asked.Get("offset")}
	return recording.Step{Status: http.StatusOK, Headers: headers, Body: "[" + upToDate + "]"}, true
}

const upToDate = `{"headers":{"control":"up-to-date"}}`

// settle waits until the client has taken every step, through failures.
func (p *player) settle(a *app) {
	for {
		select {
		case <-p.idle:
			return
		case err := <-a.failures:
			if !strings.Contains(err.Error(), "503") {
				a.Fatal(err)
			}
			a.retry(a.pulls.Load())
		case <-a.ctx.Done():
			a.Fatal("the client did not come to the end of the recording")
		}
	}
}

func shapeOf(r recording.Recording, url string) electric.Shape {
	asked := r.Steps[0].Request.Query
	shape := electric.Shape{URL: url, Table: r.Table, Where: asked["where"]}
	if asked["params[1]"] != "" {
		shape.Params = []string{asked["params[1]"], asked["params[2]"]}
	}
	if asked["replica"] != "" {
		shape.URL += "?replica=" + asked["replica"]
	}
	return shape
}

// isoIntervals makes the one change from row_to_json that rows have.
var isoIntervals = strings.NewReplacer(
	`"span":"1 year 2 mons 3 days 04:05:06.7"`, `"span":"P1Y2M3DT4H5M6.7S"`,
	`"span":"-1 days -00:00:01"`, `"span":"P-1DT-1S"`,
	`"span":"00:00:00"`, `"span":"PT0S"`)

func TestReplay(t *testing.T) {
	for _, name := range []string{
		"basic", "chunks", "composite-key", "key-mismatch", "must-refetch-alter", "must-refetch-truncate",
		"overloaded", "replica-full", "resume", "subquery-move-out", "types", "where",
	} {
		t.Run(name+"/straight through", func(t *testing.T) { replay(t, name, false) })
		t.Run(name+"/restarting", func(t *testing.T) { replay(t, name, true) })
	}
}

func replay(t *testing.T, name string, restart bool) {
	r, p := recording.Read(t, name), newPlayer(t)
	a := newApp(t)
	for i, step := range r.Steps {
		p.give(step)
		if _, ends := step.Headers["electric-up-to-date"]; ends && restart || i == len(r.Steps)-1 {
			a.start(shapeOf(r, p.url))
			p.settle(a)
		}
		if i < len(r.Steps)-1 {
			a.stop()
		}
	}
	for i, row := range r.ExpectedRows {
		r.ExpectedRows[i] = isoIntervals.Replace(row)
	}
	a.expect(query.All(), r.ExpectedRows...)
}

// made returns a response as a server might have sent it for the table t.
func made(offset string, messages ...string) recording.Step {
	return recording.Step{Status: http.StatusOK, Body: "[" + strings.Join(messages, ",") + "]", Headers: map[string]string{
		"electric-handle": "h", "electric-offset": offset, "electric-cursor": offset,
		"electric-schema": `{"id":{"type":"int4","pk_index":0},"v":{"type":"text"}}`,
	}}
}

const snapshotEnd = `{"headers":{"control":"snapshot-end","xmin":"5","xmax":"5","xip_list":[]}}`

// play starts a run, and lets it take steps.
func (p *player) play(a *app, steps ...recording.Step) {
	a.stop()
	p.give(steps...)
	a.start(electric.Shape{URL: p.url, Table: "t"})
	p.settle(a)
}

func TestTagsWithoutConditionsSurviveARestart(t *testing.T) {
	p := newPlayer(t)
	a := newApp(t)
	moveOut := func(tag string) string {
		return `{"headers":{"event":"move-out","patterns":[{"pos":0,"value":"` + tag + `"}]}}`
	}
	p.play(a, made("0_0", `{"value":{"id":"1"},"headers":{"operation":"insert","tags":["A"]}}`, snapshotEnd),
		made("1_0", `{"value":{"id":"1"},"headers":{"operation":"insert","tags":["B"]}}`, upToDate))
	p.play(a, made("2_0", moveOut("A"), upToDate))
	a.expect(query.All(), `{"id":1}`)
	p.play(a, made("3_0", moveOut("B"), upToDate))
	a.expect(query.All())
}

func TestWhatALaterServerAddsIsIgnored(t *testing.T) {
	p := newPlayer(t)
	a := newApp(t)
	p.play(a, made("0_0", `{"headers":{"control":"new"}}`, `{"headers":{"event":"new"},"x":[{}]}`,
		`{"new":1,"value":{"id":"1"},"headers":{"operation":"insert","new":{}}}`, snapshotEnd), made("0_inf", upToDate))
	a.expect(query.All(), `{"id":1}`)
}

func TestMustRefetchInABodyStartsOver(t *testing.T) {
	p := newPlayer(t)
	a := newApp(t)
	insert := func(id string) string { return `{"value":{"id":"` + id + `"},"headers":{"operation":"insert"}}` }
	p.play(a, made("0_0", insert("1"), snapshotEnd), made("0_inf", upToDate))
	again := []recording.Step{made("0_0", insert("3"), snapshotEnd), made("0_inf", upToDate)}
	for _, step := range again {
		step.Headers["electric-handle"] = "h2"
	}
	p.play(a, made("1_0", insert("2"), `{"headers":{"control":"must-refetch"}}`), again[0], again[1])
	a.expect(query.All(), `{"id":3}`)
}

func TestAPatchToAnAbsentRowStartsOver(t *testing.T) {
	p := newPlayer(t)
	a := newApp(t)
	p.play(a, made("0_0", snapshotEnd), made("0_inf", upToDate))
	fromStart := made("0_0", `{"value":{"id":"2","v":"b"},"headers":{"operation":"insert"}}`, snapshotEnd)
	fromStart.Request.Query = map[string]string{"offset": "-1"}
	a.stop()
	p.give(made("1_0", `{"value":{"id":"1"},"headers":{"operation":"update"}}`, upToDate), fromStart, made("1_0", upToDate))
	a.start(electric.Shape{URL: p.url, Table: "t"})
	for len(p.idle) == 0 && a.ctx.Err() == nil {
		a.clock.Add(10 * time.Millisecond)
	}
	a.expect(query.All(), `{"id":2,"v":"b"}`)
}
