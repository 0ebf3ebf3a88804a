package pushpull_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/pushpull"
)

// A recorded case is what the real Replicache client sent, and how it ended up.
type recorded struct {
	Name      string
	Exchanges []exchange
	After     struct {
		Data    map[string]json.RawMessage
		Pending []int
	}
}

type exchange struct {
	Path, Authorization string
	Request, Response   json.RawMessage
	Status              int
}

func recordings(t *testing.T, file string) []recorded {
	var all struct{ Cases []recorded }
	text, err := os.ReadFile("../../testdata/replicache/" + file)
	if err = errors.Join(err, json.Unmarshal(text, &all)); err != nil || len(all.Cases) == 0 {
		t.Fatalf("%s has %d cases: %v", file, len(all.Cases), err)
	}
	return all.Cases
}

var (
	recordedClient = regexp.MustCompile(`"[0-9a-z]{18}"(\s*:)`)
	ownValues      = regexp.MustCompile(`"(profileID|clientGroupID|clientID|timestamp)":\s*("[^"]+"|[0-9.]+)`)
)

func (e exchange) reply() reply {
	body := recordedClient.ReplaceAllString(string(e.Response), `"$$C"$1`)
	_ = json.Unmarshal(e.Response, &body) // a body that was not JSON is recorded as a string
	return reply{e.Status, body}
}

// sentAs checks that a request is the recorded one, but for names and times.
func (s *script) sentAs(got request, want exchange) {
	s.Helper()
	var bodies [2]any
	for i, text := range [][]byte{got.body, want.Request} {
		s.must(json.Unmarshal(ownValues.ReplaceAll(text, []byte(`"$1":0`)), &bodies[i]))
	}
	if !reflect.DeepEqual(bodies[0], bodies[1]) || got.URL.Path != want.Path || got.Header.Get("Content-Type") != "application/json" {
		s.Errorf("sent %s %v, but the real client sent %s %v", got.URL.Path, bodies[0], want.Path, bodies[1])
	}
}

func (s *script) endsAs(c recorded) {
	s.Helper()
	var rows []string
	for _, key := range slices.Sorted(maps.Keys(c.After.Data)) {
		row, err := json.Marshal(c.After.Data[key])
		if s.must(err); row[0] != '{' {
			row = fmt.Appendf(nil, `{"$value":%s}`, row)
		}
		rows = append(rows, key+"="+string(row))
	}
	s.has("", strings.Join(rows, " "))
	if got, want := s.outbox(), strings.TrimSpace(strings.Repeat("waiting ", len(c.After.Pending))); got != want {
		s.Errorf("the outbox has %q, want %q", got, want)
	}
}

// primed returns a script whose copy is ready and empty, with a null cookie, as a new client's is.
func primed(t *testing.T) *script {
	s := newScript(t)
	s.server.SchemaVersion = "s1"
	s.must(s.pull(patch("null")))
	<-s.pulls
	return s
}

func TestReactsAsTheRealClient(t *testing.T) {
	t.Parallel()
	for _, c := range recordings(t, "client-reactions.json") {
		t.Run(c.Name, func(t *testing.T) {
			s := primed(t)
			switch {
			case len(c.Exchanges) == 0:
				s.failingMutator()
			case c.Exchanges[0].Status == http.StatusOK && strings.Contains(c.Name, "ClientStateNotFound"):
				s.forgotten(c.Exchanges[0]) // the real client leaves this to the app
				return
			case strings.Contains(c.Name, "ahead of client"):
				// A clone of this process has then used its numbers. The real client takes that for a confirmation.
				s.push(inc.With(incArgs{K: "a", By: 1}))
				s.must(s.pull(c.Exchanges[0].reply()))
				if s.has("", ""); s.outbox() != "doubtful" {
					t.Errorf("the outbox has %q, want a doubtful mutation", s.outbox())
				}
				return
			case c.Exchanges[0].Path == "/push":
				s.onPush = func(request) reply { return c.Exchanges[0].reply() }
				run := s.start(limited{s.server, 0})
				s.mutate(run, inc.With(incArgs{K: "a", By: 1}))
				s.sentAs(receive(s.rig, s.pushes), c.Exchanges[0])
			case c.Exchanges[0].Authorization != "":
				s.freshToken(c.Exchanges)
			default:
				s.replayPulls(c)
			}
			s.endsAs(c)
		})
	}
}

func (s *script) failingMutator() {
	run := s.start(limited{s.server, 0})
	failing := mutate.Define("fail", func(context.Context, mutate.Tx, int) error { return errors.New("no") })
	if _, err := run.Mutate(s.ctx, failing.With(0)); err == nil {
		s.Error("a mutator's error was lost")
	}
	s.mutate(run, inc.With(incArgs{K: "a", By: 1}))
	if got := mutationNames(receive(s.rig, s.pushes).push()); got != "1inc" {
		s.Errorf("pushed %s", got)
	}
}

func (s *script) replayPulls(c recorded) {
	mutations := len(c.After.Pending)
	if c.Name == "last mutation id goes down" {
		mutations = 2
	}
	s.push(slices.Repeat([]mutate.Call{inc.With(incArgs{K: "a", By: 1})}, mutations)...)
	for _, e := range c.Exchanges {
		err := s.pull(e.reply())
		s.sentAs(receive(s.rig, s.pulls), e)
		if errors.Is(err, pushpull.ErrVersion) != strings.Contains(string(e.Response), "VersionNotSupported") || errors.Is(err, source.ErrForgotten) {
			s.Errorf("%s gave %v", e.Response, err)
		}
	}
}

func (s *script) freshToken(exchanges []exchange) {
	asked := 0
	s.replies <- exchanges[0].reply()
	s.must(s.pull(exchanges[1].reply(), cache.Credentials(func(context.Context) (source.Credentials, error) {
		asked++
		return source.Credentials{Header: http.Header{"Authorization": {fmt.Sprint("Bearer t", asked)}}}, nil
	})))
	for _, e := range exchanges {
		got := receive(s.rig, s.pulls)
		if s.sentAs(got, e); got.Header.Get("Authorization") != e.Authorization {
			s.Errorf("sent %q, want %q", got.Header.Get("Authorization"), e.Authorization)
		}
	}
}

// forgotten checks that e hands a mutation to the app, and starts the copy over under a new name.
func (s *script) forgotten(e exchange) {
	src := limited{s.server, 1}
	if e.Path == "/push" {
		src.pulls, s.onPush = 0, func(request) reply { return e.reply() }
	}
	run := s.start(src)
	id := s.mutate(run, inc.With(incArgs{K: "a", By: 1}))
	old := receive(s.rig, s.pushes).push().ClientGroupID
	if e.Path == "/pull" {
		s.replies <- e.reply()
	}
	if !s.refused(run, id).Doubtful {
		s.Error("the mutation is not doubtful")
	}
	s.must(run.Close())
	s.must(s.pull(patch(1, put("new", "1"))))
	for len(s.pulls) > 1 {
		<-s.pulls
	}
	if next := receive(s.rig, s.pulls).pull(); next.ClientGroupID == old || string(next.Cookie) != "null" {
		s.Errorf("the next pull was %+v", next)
	}
	s.has("", `new={"$value":1}`)
}

func TestPartialConfirmationRebasesAndPushesTheRest(t *testing.T) {
	s, c := primed(t), recordings(t, "push-pull.json")[0]
	noargs := mutate.Define("noargs", func(ctx context.Context, tx mutate.Tx, _ *int) error {
		return tx.Put(ctx, "", "z", map[string]int{"$value": 1})
	})
	s.onPush = func(request) reply { return reply{status: http.StatusServiceUnavailable} }
	offline := s.start(limited{s.server, 0})
	s.mutate(offline, inc.With(incArgs{K: "a", By: 1}))
	s.mutate(offline, inc.With(incArgs{K: "a", By: 2}))
	last := s.mutate(offline, noargs.With(nil))
	s.must(offline.Close())

	// Each new run pushes all that is pending in one batch, since no push succeeds.
	for i, e := range c.Exchanges {
		if e.Path == "/pull" {
			s.must(s.pull(e.reply()))
			s.sentAs(receive(s.rig, s.pulls), e)
			continue
		}
		run := s.start(limited{s.server, 0})
		got := receive(s.rig, s.pushes)
		for want := []string{"1inc 2inc 3noargs", "", "2inc 3noargs"}[i]; mutationNames(got.push()) != want; {
			got = receive(s.rig, s.pushes)
		}
		s.sentAs(got, e)
		s.sees(run, "a", []int{3, 0, 103}[i])
		s.must(run.Close())
	}
	s.endsAs(c)
	s.must(s.start(limited{s.server, 0}).WaitConfirmed(s.ctx, last))
}
