package zero_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/internal/testkit/zerotest"
	"github.com/claimcache/claimcache/oracle/campaign"
)

// A command is one for the script clients.mjs.
type command struct {
	Op, Tab                       string
	URL, User, Token, Store, Role string `json:",omitempty"`
	Name, Named                   string `json:",omitempty"`
	TTL, Mark                     int
	Query                         *spec `json:",omitempty"`
	Args                          *edit `json:",omitempty"`
	Deaf                          bool
}

func TestStockClientsSeeTheSameHereAsFromZeroCache(t *testing.T) {
	if testing.Short() {
		t.Skip("zero-cache is slow to start")
	}
	t.Parallel()
	if !zerotest.Isolate(t) {
		return
	}
	database := startUpstream(t, pgtest.Start(t))
	stock := server{database.startCache().URL, database.commit}
	clients, p := startScript(t, "clients.mjs"), pools{corners: true, stock: true}
	firstMark := 0 // zero-cache lags, so it may still have the marks of the last history
	campaign.Run(t, campaign.Property[trace]{
		Name: "zero.stock", Seed: 1, Runs: 8,
		Fixed: p.fixedTraces(true), Generate: p.traces(true), Shrink: shrinkTrace,
		Reach: campaign.Reach{Fixed: 2, States: []campaign.State{
			{Name: "applied", Min: 2}, {Name: "refused", Min: 1}, {Name: "replayed", Min: 2}, {Name: "refused query", Min: 1},
		}},
		Check: func(t *campaign.T, h trace) error {
			must(t, database.empty())
			firstMark += 1000
			h.Steps = append([]step{{Commit: p.filled()}}, h.Steps...)
			theirs, err := playStock(t, clients, stock, h, firstMark)
			if err != nil {
				return fmt.Errorf("against zero-cache: %w", err)
			}
			ours, err := playStock(t, clients, startAuthority(t, h.Indexed), h, firstMark)
			for i := range ours {
				if ours[i] != theirs[i] {
					return campaign.Violated("SameAnswers", "\n  here:       %s\n  zero-cache: %s", ours[i], theirs[i])
				}
			}
			if err != nil {
				return campaign.Violated("Progress", "%v", err)
			}
			return nil
		},
	}, campaign.OneSeed()) // a new seed may find a fault of zero-cache's
}

// playStock plays a trace through stock clients, and returns a line for each thing that they have shown.
func playStock(t *campaign.T, clients *script, s server, h trace, firstMark int) (seen []string, err error) {
	r, prefix := newRoster(), rand.Text()
	do := func(tab int, c command) (answer json.RawMessage) {
		if err == nil {
			c.Tab = fmt.Sprint(prefix, tab)
			answer, err = ask[json.RawMessage](clients, c)
		}
		return answer
	}
	for i, user := range users() {
		do(i, command{Op: "open", URL: s.url, User: user, Token: r.token(i), Store: prefix, TTL: h.TTL})
		defer func() { _, _ = ask[any](clients, command{Op: "close", Tab: fmt.Sprint(prefix, i)}) }()
	}
	for n, st := range h.Steps {
		for tab, c := range commandsFor(st, r) {
			if outcome := do(tab, c); c.Op == "mutate" && err == nil {
				seen = append(seen, fmt.Sprintf("step %d: %s", n, outcome))
				t.Visit(map[bool]string{true: "applied", false: "refused"}[string(outcome) == `"applied"`])
			}
		}
		if st.Replay {
			t.Visit("replayed")
		}
		must(t, s.commit(slices.Concat(st.Commit, marks(firstMark+n))))
		for tab := range users() {
			var results map[string]json.RawMessage
			if json.Unmarshal(do(tab, command{Op: "settle", Role: r.role(tab), Mark: firstMark + n}), &results) != nil {
				return seen, fmt.Errorf("step %d, tab %d: %w", n, tab, err)
			}
			for _, q := range r.queries[tab] {
				seen = append(seen, fmt.Sprintf("step %d, tab %d: %s gives %s", n, tab, canonical(q.spec), canonical(results[q.name])))
				if strings.HasPrefix(string(results[q.name]), `"refused`) {
					t.Visit("refused query")
				}
			}
		}
	}
	return seen, err
}

// commandsFor returns what each tab does in a step.
func commandsFor(s step, r *roster) map[int]command {
	var c command
	switch name := r.take(s); {
	case s.Add != nil:
		c = command{Op: "watch", Name: name, Named: map[bool]string{false: "any", true: "refused"}[s.Refused], Query: s.Add}
	case name != "":
		c = command{Op: "unwatch", Name: name}
	case s.Cut:
		c = command{Op: "cut"}
	case s.Edit != nil:
		c = command{Op: "mutate", Named: map[bool]string{false: "move", true: "bump"}[s.Edit.Project == ""], Args: s.Edit, Deaf: s.Replay}
	case s.Role != "":
		all := map[int]command{}
		for tab, user := range users() {
			if user == users()[s.Tab] {
				all[tab] = command{Op: "auth", Token: r.token(tab)}
			}
		}
		return all
	default:
		return nil
	}
	return map[int]command{s.Tab: c}
}
