package zero_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/zerotest"
	"github.com/claimcache/claimcache/oracle/campaign"
)

func TestZQLOverTheRowsSentAnswersAsOverAllPermitted(t *testing.T) {
	t.Parallel()
	engine, p := startScript(t, "engine.mjs"), pools{corners: true}
	campaign.Run(t, campaign.Property[trace]{
		Name: "zero.rows", Seed: 1, Runs: racetest.Size(30, 2),
		Fixed: p.fixedTraces(false), Generate: p.traces(false), Shrink: shrinkTrace,
		Reach: campaign.Reach{Fixed: 2, States: append(featureStates(racetest.Size(5, 1)), campaign.State{Name: "hidden", Min: racetest.Size(5, 1)})},
		Check: func(t *campaign.T, h trace) error {
			w := rowsWorld{t: t, ctx: enginetest.Context(t), engine: engine, server: startAuthority(t, h.Indexed), roster: newRoster(), all: data{}, ttl: float64(h.TTL)}
			for i, user := range users() {
				w.tabs = append(w.tabs, &zerotest.Tab{URL: w.server.url, Group: user, Client: fmt.Sprint(i), User: user, Schema: clientSchema()})
				t.Cleanup(w.tabs[i].Close)
				w.connect(i)
			}
			for n, s := range append([]step{{Commit: p.filled()}}, h.Steps...) {
				if err := w.play(s, n+1); err != nil {
					return err
				}
			}
			return nil
		},
	})
}

type rowsWorld struct {
	*roster
	t      *campaign.T
	ctx    context.Context
	engine *script
	server server
	tabs   []*zerotest.Tab
	all    data
	ttl    float64
}

func (w *rowsWorld) connect(tab int) {
	patch := []zerowire.QueryOp{zerotest.Put("mark", "mark", 0)}
	for _, q := range w.queries[tab] {
		patch = append(patch, zerotest.Put(q.name, "any", w.ttl, q.spec))
	}
	w.tabs[tab].Token = w.token(tab)
	must(w.t, w.tabs[tab].Connect(w.ctx, patch...))
}

func (w *rowsWorld) play(s step, mark int) error {
	switch name, tab := w.take(s), w.tabs[s.Tab]; {
	case s.Add != nil:
		must(w.t, tab.Change(w.ctx, zerotest.Put(name, "any", w.ttl, s.Add)))
	case name != "":
		must(w.t, tab.Change(w.ctx, zerowire.QueryOp{Op: zerowire.OpDel, Hash: name}))
	case s.Cut:
		w.connect(s.Tab)
	case s.Role != "":
		for i, tab := range w.tabs {
			must(w.t, tab.Send(w.ctx, zerowire.NameUpdateAuth, zerowire.UpdateAuth{Token: w.token(i)}))
		}
	}
	writes := slices.Concat(s.Commit, marks(mark))
	w.all.apply(writes)
	must(w.t, w.server.commit(writes))
	for i, tab := range w.tabs {
		want := canonical(row{"id": w.role(i), "n": mark})
		must(w.t, tab.Until(w.ctx, func() bool {
			missing := slices.ContainsFunc(w.queries[i], func(q watched) bool { return !tab.Got[q.name] })
			return len(tab.Refused) > 0 || !missing && canonical(tab.Rows[`marks/["`+w.role(i)+`"]`]) == want
		}))
		if len(tab.Refused) > 0 {
			return fmt.Errorf("refused: %v", tab.Refused)
		}
		if err := w.judge(i); err != nil {
			return fmt.Errorf("step %d, tab %d: %w", mark-1, i, err)
		}
	}
	return nil
}

// permitted is the model of the permissions.
func (w *rowsWorld) permitted(tab int) data {
	visible := data{}
	for name, rows := range w.all {
		access := tables[name].Links["access"]
		for _, r := range rows {
			allowed := access == nil || w.role(tab) == admin
			for _, m := range w.all["members"] {
				allowed = allowed || m["person"] == users()[tab] && m["project"] == r[access[0].From[0]]
			}
			if allowed {
				visible.apply([]write{{Table: name, Row: r}})
			} else {
				w.t.Visit("hidden")
			}
		}
	}
	return visible
}

func (w *rowsWorld) judge(tab int) error {
	permitted, held := w.permitted(tab), map[string][]json.RawMessage{}
	for _, name := range sorted(w.tabs[tab].Rows) {
		table, _, _ := strings.Cut(name, "/")
		value := w.tabs[tab].Rows[name]
		var r row
		must(w.t, json.Unmarshal(value, &r))
		if want := permitted[table][write{Table: table, Row: r}.key()]; canonical(r) != canonical(want) {
			return campaign.Violated("Permissions", "the client holds %s in %s, where it may see %s", value, table, canonical(want))
		}
		held[table] = append(held[table], value)
	}
	var specs []spec
	for _, q := range w.queries[tab] {
		specs = append(specs, q.spec)
	}
	if specs == nil {
		return nil
	}
	got := zql(w.t, w.engine, held, specs)
	for i, want := range zql(w.t, w.engine, permitted.whole(), specs) {
		if got[i] != want {
			return campaign.Violated("ExactAnswer", "%s\n  over the rows sent:  %s\n  over all permitted: %s", canonical(specs[i]), got[i], want)
		}
		visit(w.t, specs[i], want)
	}
	return nil
}
