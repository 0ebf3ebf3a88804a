package differential_test

import (
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
)

// A state is the reference's view of a server after some operations.
type state struct {
	stored  []querymodel.Row
	visible []querymodel.Row // those that the permissions allow
	held    []querymodel.Row // those that are part of a listed query's results

	results map[int][]string // of each listed query, over the visible rows
}

// A reference has a history's state after each number of operations.
type reference struct {
	history
	states  []state
	answers map[question][]string // those worked out so far, with no reader
}

func referenceOf(h history) reference {
	r := reference{h, []state{{}}, map[question][]string{}}
	rows := map[string]querymodel.Row{}
	for i, op := range h.Operations {
		for _, w := range op.Write {
			apply(rows, w)
		}
		s := state{stored: slices.Collect(maps.Values(rows)), results: map[int][]string{}}
		permissions := h.permissions(i + 1)
		for _, row := range s.stored {
			if querymodel.Selects(permissions[row.Table], row) {
				s.visible = append(s.visible, row)
			}
		}
		var ids []string
		for _, number := range h.listed(i + 1) {
			s.results[number] = find(s.visible, h.query(number))
		}
		for _, number := range h.named(h.listed(i + 1)) {
			ids = append(ids, idsIn(s.results[number])...)
		}
		for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
			s.held = append(s.held, rows[id])
		}
		r.states = append(r.states, s)
	}
	return r
}

func apply(rows map[string]querymodel.Row, w write) {
	switch old, exists := rows[w.id()]; {
	case w.Value == "":
		delete(rows, w.id())
	case w.Field == "":
		rows[w.id()] = querymodel.Row{Table: w.Table, Key: w.Key, Value: []byte(w.row())}
	case exists:
		old.Value = patched(old.Value, w.Field, w.Value)
		rows[w.id()] = old
	}
}

// patched sets a field: in the place of the first of that name, or else last.
func patched(row []byte, field, value string) []byte {
	var members []string
	placed := false
	for name, old := range gjson.ParseBytes(row).ForEach {
		if name.Str != field {
			members = append(members, name.Raw+":"+old.Raw)
		} else if !placed {
			members, placed = append(members, name.Raw+":"+value), true
		}
	}
	if !placed {
		members = append(members, text(field)+":"+value)
	}
	return []byte("{" + strings.Join(members, ",") + "}")
}

func find(rows []querymodel.Row, q query.Query) []string { return values(querymodel.Find(rows, q)) }

func values(rows []querymodel.Row) (texts []string) {
	for _, row := range rows {
		texts = append(texts, string(row.Value))
	}
	return texts
}

// idsIn lists the rows of results, at any depth.
func idsIn(results []string) (ids []string) {
	var walk func(gjson.Result)
	walk = func(value gjson.Result) {
		for name, member := range value.ForEach {
			if name.Str == idField {
				ids = append(ids, member.Str)
			} else if member.Type == gjson.JSON {
				walk(member)
			}
		}
	}
	for _, result := range results {
		walk(gjson.Parse(result))
	}
	return ids
}

func (r reference) answer(q question) []string {
	q.reader = ""
	if _, known := r.answers[q]; !known {
		r.answers[q] = r.workOut(q)
	}
	return r.answers[q]
}

func (r reference) workOut(q question) []string {
	switch s := r.states[q.after]; q.over {
	case everyHeldRow:
		return slices.Sorted(slices.Values(values(s.held)))
	case storedRows:
		return find(s.stored, withoutRelations(r.query(q.number)))
	case heldRows:
		return find(s.held, r.query(q.number))
	default:
		return s.results[q.number]
	}
}

func (r reference) judge(q question, got []string) error {
	want := r.answer(q)
	if slices.Equal(got, want) {
		return nil
	}
	law := "ExactAnswer"
	if q.over == everyHeldRow {
		law = "ExactRows"
	}
	return campaign.Violated(law, "%v: %s", q, difference(got, want, "the reference"))
}

func withoutRelations(q query.Query) query.Query {
	q.Related = nil
	return q
}
