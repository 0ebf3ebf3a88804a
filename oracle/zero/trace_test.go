package zero_test

import (
	"fmt"
	"slices"

	"pgregory.net/rapid"
)

// A trace is what a server's rows and two users do, after the tables have been filled.
type trace struct {
	Indexed bool `json:",omitempty"`
	TTL     int  `json:",omitempty"` // of every query, in milliseconds
	Steps   []step
}

// A step does one thing. Unless that is a commit, one tab does it: ann has two, and bo one.
type step struct {
	Tab     int     `json:",omitempty"`
	Commit  []write `json:",omitempty"`
	Add     *spec   `json:",omitempty"`
	Refused bool    `json:",omitempty"` // the server refuses the query that is added
	Drop    *int    `json:",omitempty"` // counts among the tab's queries, and goes round
	Role    string  `json:",omitempty"` // of the user, in all their tabs
	Cut     bool    `json:",omitempty"`
	Edit    *edit   `json:",omitempty"` // moves an issue if it has a project, and otherwise bumps it
	Replay  bool    `json:",omitempty"` // the answer to that is lost
}

func users() []string { return []string{"ann", "bo", "ann"} }

func (p pools) traces(edits bool) *rapid.Generator[trace] {
	kinds := []string{"add", "commit", "add", "membership", "role", "drop", "cut"}
	if edits {
		kinds = append(kinds, "edit", "edit", "refused")
	}
	steps := rapid.Custom(func(t *rapid.T) (s step) {
		s.Tab = rapid.SampledFrom([]int{0, 0, 1, 2}).Draw(t, "tab")
		switch kind := rapid.SampledFrom(kinds).Draw(t, "kind"); kind {
		case "add", "refused":
			s.Add, s.Refused = new(p.queries().Draw(t, "query")), kind == "refused"
		case "commit":
			s.Commit = p.writes(1, 6, true).Draw(t, "writes")
		case "membership":
			s.Commit = []write{{"members", p.row(t, "members"), rapid.Bool().Draw(t, "leaves")}}
		case "role":
			s.Role = rapid.SampledFrom([]string{admin, member}).Draw(t, "role")
		case "drop":
			s.Drop = new(rapid.IntRange(0, 5).Draw(t, "which"))
		case "cut":
			s.Cut = true
		default:
			s.Edit = &edit{rapid.SampledFrom(p.of("issues", "id")).Draw(t, "issue").(float64), rapid.SampledFrom([]string{"", "p", "q", "r"}).Draw(t, "project")}
			s.Replay = rapid.Bool().Draw(t, "replay")
		}
		return s
	})
	return rapid.Custom(func(t *rapid.T) trace {
		return trace{rapid.Bool().Draw(t, "indexed"), rapid.SampledFrom([]int{0, 300_000}).Draw(t, "ttl"), rapid.SliceOfN(steps, 12, 24).Draw(t, "steps")}
	})
}

// fixedTraces takes the shapes through every kind of step: each by itself, since one query's rows
// may make up for another's, and then all together.
func (p pools) fixedTraces(edits bool) []trace {
	issue, due := p.of("issues", "id"), p.of("issues", "due")
	alone, together := []step{{Role: admin}}, []step{}
	for i, s := range shapes(p) {
		alone, together = append(alone, step{Add: &s}, step{Drop: new(0)}), append(together, step{Tab: i % 3, Add: &s})
	}
	together = append(together,
		step{Commit: []write{{Table: "issues", Row: row{"id": issue[1], "project": "p", "due": due[2]}}, {"tags", row{"issue": issue[0], "label": "bug"}, true}}},
		step{Commit: []write{{"members", row{"project": "p", "person": "ann"}, true}}},
		step{Role: admin}, step{Cut: true}, step{Role: member}, step{Drop: new(1)},
		step{Commit: []write{{Table: "members", Row: row{"project": "q", "person": "ann"}}}},
	)
	if edits {
		id := issue[0].(float64)
		together = append(together, step{Add: &spec{Table: "issues"}, Refused: true},
			step{Edit: &edit{ID: id}, Replay: true}, step{Tab: 2, Edit: &edit{id, "q"}}, step{Edit: &edit{id, "p"}, Replay: true}, step{Tab: 1, Edit: &edit{ID: 404}})
	}
	return []trace{{Steps: alone}, {Indexed: true, TTL: 300_000, Steps: together}}
}

// shrinkTrace leaves out steps, and then parts of those that remain.
func shrinkTrace(h trace, fails func(trace) bool) {
	try := func(steps []step) bool {
		smaller := h
		smaller.Steps = steps
		failed := fails(smaller)
		if failed {
			h = smaller
		}
		return failed
	}
	for size := len(h.Steps) / 2; size > 0; size /= 2 {
		for end := len(h.Steps); end >= size; end -= size {
			try(slices.Delete(slices.Clone(h.Steps), end-size, end))
		}
	}
	for i := range h.Steps {
		for slices.ContainsFunc(h.Steps[i].smaller(), func(s step) bool { return try(slices.Replace(slices.Clone(h.Steps), i, i+1, s)) }) {
			continue
		}
	}
}

func (s step) smaller() (steps []step) {
	for i := 0; len(s.Commit) > 1 && i < len(s.Commit); i++ {
		steps = append(steps, step{Commit: slices.Delete(slices.Clone(s.Commit), i, i+1)})
	}
	if s.Add != nil {
		for _, q := range s.Add.smaller() {
			steps = append(steps, step{Tab: s.Tab, Add: &q, Refused: s.Refused})
		}
	}
	return steps
}

func (s spec) smaller() (specs []spec) {
	without := func(has bool, change func(*spec)) {
		if less := s; has {
			change(&less)
			specs = append(specs, less)
		}
	}
	without(s.Where != nil, func(less *spec) { less.Where = nil })
	without(s.Start != nil, func(less *spec) { less.Start = nil })
	without(s.Limit != nil, func(less *spec) { less.Limit = nil })
	without(len(s.Order) > 0, func(less *spec) { less.Order = s.Order[1:] })
	for i, r := range s.Related {
		without(true, func(less *spec) { less.Related = slices.Delete(slices.Clone(s.Related), i, i+1) })
		for _, q := range r.Query.smaller() {
			without(true, func(less *spec) { less.Related = slices.Replace(slices.Clone(s.Related), i, i+1, related{r.Link, q}) })
		}
	}
	return specs
}

// A roster keeps track of the tabs' roles and queries as a trace goes on.
type roster struct {
	roles   map[string]string // by user
	queries [3][]watched
	added   int
}

type watched struct {
	name string
	spec spec
}

func newRoster() *roster { return &roster{roles: map[string]string{"ann": member, "bo": member}} }

func (r *roster) role(tab int) string  { return r.roles[users()[tab]] }
func (r *roster) token(tab int) string { return users()[tab] + ":" + r.role(tab) }

// take notes a step, and returns the name of the query that it adds or drops, if any.
func (r *roster) take(s step) (name string) {
	own := &r.queries[s.Tab]
	switch {
	case s.Role != "":
		r.roles[users()[s.Tab]] = s.Role
	case s.Add != nil:
		r.added++
		name = fmt.Sprint("q", r.added)
		*own = append(*own, watched{name, *s.Add})
	case s.Drop != nil && len(*own) > 0:
		i := *s.Drop % len(*own)
		name = (*own)[i].name
		*own = slices.Delete(*own, i, i+1)
	}
	return name
}
