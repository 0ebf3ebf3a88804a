package live

import (
	"testing"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/notice"
	"github.com/claimcache/claimcache/query"
)

// A sleeper is a live query on the open rows of table t. It holds row "held", its window ends
// before row "far", and it has read version 5 of generation g.
type sleeper struct {
	registry   Registry
	subscriber *subscriber
	dependency *dependency
	woken      bool
}

type setup struct {
	confirmed bool
	field     query.Path
}

func newSleeper(with setup) *sleeper {
	s := &sleeper{}
	s.registry.Committed(notice.Notice{PhysicalID: "g", Version: 5}, nil, false)
	s.subscriber = s.registry.subscribe(func() { s.woken = true }, with.confirmed)
	takes := func(row *match.Row) bool { return row.Key != "far" }
	s.dependency = s.subscriber.depend("t", match.Compile(query.Eq("open", true).Filter), with.field, takes)
	s.dependency.hold("held")
	s.subscriber.sleep(position{"g", 5})
	return s
}

// A commit changes one row. An empty value deletes it.
type commit struct {
	at                position
	table, key, value string
	overlaid          bool
}

func (c commit) tell(r *Registry) {
	row := &match.Row{Key: c.key}
	if c.value != "" {
		row.Value = []byte(c.value)
	}
	n := notice.Notice{PhysicalID: c.at.physicalID, Version: c.at.version, Keys: map[string][]string{c.table: {c.key}}}
	r.Committed(n, read.Changed{c.table: {c.key: row}}, c.overlaid)
}

const open, closed = `{"open":true,"list":1}`, `{"open":false,"list":1}`

func TestWhichCommitWakesAQuery(t *testing.T) {
	next, list := position{"g", 6}, query.ParsePath("list")
	one, err := query.ValueOf(1)
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		setup  setup
		before func(*sleeper)
		commit commit
		want   bool
	}{
		"a row enters":                  {commit: commit{next, "t", "new", open, false}, want: true},
		"a held row leaves":             {commit: commit{next, "t", "held", closed, false}, want: true},
		"a held row is deleted":         {commit: commit{next, "t", "held", "", false}, want: true},
		"a row that it does not select": {commit: commit{next, "t", "new", closed, false}},
		"another row is deleted":        {commit: commit{next, "t", "new", "", false}},
		"the same key in another table": {commit: commit{next, "u", "held", open, false}},
		"a key that two tables hold": {setup{}, func(s *sleeper) { s.subscriber.depend("u", match.Compile(query.Filter{}), nil, nil).hold("held") },
			commit{next, "u", "held", "", false}, true},
		"a row past its window":             {commit: commit{next, "t", "far", open, false}},
		"a commit was missed":               {commit: commit{position{"g", 7}, "t", "new", closed, false}, want: true},
		"another generation":                {commit: commit{position{"h", 6}, "t", "new", closed, false}, want: true},
		"a row that shows a mutation":       {commit: commit{next, "t", "new", closed, true}},
		"the same, with mutations hidden":   {setup: setup{confirmed: true}, commit: commit{next, "t", "new", closed, true}, want: true},
		"mutations hidden, and none shown":  {setup: setup{confirmed: true}, commit: commit{next, "t", "new", closed, false}},
		"a related row with no parent":      {setup: setup{field: list}, commit: commit{next, "t", "new", open, false}},
		"a related row with a parent":       {setup{field: list}, func(s *sleeper) { s.dependency.link(one) }, commit{next, "t", "new", open, false}, true},
		"a related row whose parent left":   {setup{field: list}, func(s *sleeper) { s.dependency.link(one); s.dependency.unlink(one) }, commit{next, "t", "new", open, false}, false},
		"a row that it has dropped":         {setup{}, func(s *sleeper) { s.dependency.drop("held") }, commit{next, "t", "held", "", false}, false},
		"a commit that it has read":         {setup{}, func(s *sleeper) { s.subscriber.sleep(next) }, commit{next, "t", "held", "", false}, false},
		"while it reads, its window is off": {setup{}, func(s *sleeper) { s.subscriber.resume() }, commit{next, "t", "far", open, false}, true},
	} {
		s := newSleeper(c.setup)
		if c.before != nil {
			c.before(s)
		}
		c.commit.tell(&s.registry)
		if s.woken != c.want {
			t.Errorf("%s: woken is %v", name, s.woken)
		}
	}
}

func TestACommitWithUnknownRowsWakesEveryQuery(t *testing.T) {
	for name, c := range map[string]struct {
		keys map[string][]string
		rows read.Changed
	}{"no keys": {nil, read.Changed{}}, "no rows": {map[string][]string{"u": {"k"}}, nil}} {
		s := newSleeper(setup{})
		s.registry.Committed(notice.Notice{PhysicalID: "g", Version: 6, Keys: c.keys}, c.rows, false)
		if !s.woken {
			t.Errorf("%s: the query sleeps on", name)
		}
	}
}

func TestAQueryResumesAfterTheCommitsThatItSleptThrough(t *testing.T) {
	s := newSleeper(setup{})
	for i, value := range []string{closed, closed, open, closed} {
		commit{position{"g", int64(6 + i)}, "t", "new", value, false}.tell(&s.registry)
	}
	if version := s.subscriber.resume(); version != 7 {
		t.Errorf("it resumes after version %d, want 7", version)
	}
}

func TestAQueryThatHasMissedACommitDoesNotSleep(t *testing.T) {
	s := newSleeper(setup{})
	s.subscriber.resume()
	commit{position{"g", 6}, "t", "new", closed, false}.tell(&s.registry)
	s.subscriber.sleep(position{"g", 5})
	if version := s.subscriber.resume(); !s.woken || version != 5 {
		t.Errorf("woken is %v, and it resumes after version %d", s.woken, version)
	}
}
