package zero_test

import (
	"encoding/json"
	"maps"
	"slices"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/query"
)

// A table is described to the scripts as JSON.
type table struct {
	Columns map[string]string
	Key     []string
	// Links has one hop for each relation, or two through a junction. A row is visible to the
	// members that its link "access" leads to, and to all if it has none.
	Links map[string][]hop `json:",omitempty"`
}

type hop struct {
	Table    string
	From, To []string
}

func link(from, table, to string) []hop { return []hop{{table, []string{from}, []string{to}}} }

// The keys are strings, numbers and pairs of both. Relations go by those, by times and by pairs.
var tables = map[string]table{
	"projects": {map[string]string{"id": "string", "title": "string"}, []string{"id"}, map[string][]hop{
		"access": link("id", "members", "project"), "issues": link("id", "issues", "project"),
	}},
	"issues": {map[string]string{"id": "number", "project": "string", "title": "string", "due": "string", "rank": "number", "open": "boolean"}, []string{"id"}, map[string][]hop{
		"access": link("project", "members", "project"), "parent": link("project", "projects", "id"), "notes": link("id", "notes", "issue"),
		"sameDay": link("due", "notes", "due"), "twins": {{"notes", []string{"project", "due"}, []string{"project", "due"}}},
		"tags": link("id", "tags", "issue"), "labels": slices.Concat(link("id", "tags", "issue"), link("label", "labels", "id")),
	}},
	"notes": {map[string]string{"id": "string", "issue": "number", "project": "string", "person": "string", "due": "string"}, []string{"id"}, map[string][]hop{
		"access": link("project", "members", "project"), "parent": link("issue", "issues", "id"),
		"author": {{"members", []string{"project", "person"}, []string{"project", "person"}}},
	}},
	"members": {map[string]string{"project": "string", "person": "string", "rank": "number"}, []string{"project", "person"}, map[string][]hop{
		"access": link("project", "members", "project"),
	}},
	"labels": {map[string]string{"id": "string", "title": "string"}, []string{"id"}, map[string][]hop{"tags": link("id", "tags", "label")}},
	"tags":   {map[string]string{"issue": "number", "label": "string", "rank": "number"}, []string{"issue", "label"}, nil},
	"marks":  {map[string]string{"id": "string", "n": "number"}, []string{"id"}, nil},
}

func sorted[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func clientSchema() zerowire.Schema {
	schema := zerowire.Schema{Tables: map[string]zerowire.Table{}}
	for name, t := range tables {
		columns := map[string]zerowire.Column{}
		for column, kind := range t.Columns {
			columns[column] = zerowire.Column{Type: kind}
		}
		schema.Tables[name] = zerowire.Table{Columns: columns, PrimaryKey: t.Key}
	}
	return schema
}

// A row has strings, float64s and bools. A column that it lacks is null.
type row = map[string]any

// A write puts a row, or deletes the one with its key.
type write struct {
	Table  string
	Row    row
	Delete bool `json:",omitempty"`
}

func (w write) key() string {
	var parts []any
	for _, column := range tables[w.Table].Key {
		parts = append(parts, w.Row[column])
	}
	return query.Key(parts...)
}

// data has the rows of each table by their keys.
type data map[string]map[string]row

func (d data) apply(writes []write) {
	for _, w := range writes {
		if d[w.Table] == nil {
			d[w.Table] = map[string]row{}
		}
		d[w.Table][w.key()] = w.Row
		if w.Delete {
			delete(d[w.Table], w.key())
		}
	}
}

// whole returns the rows as zero-cache would send them, with every column.
func (d data) whole() map[string][]row {
	lists := map[string][]row{}
	for name, rows := range d {
		for _, key := range sorted(rows) {
			full := row{}
			for column := range tables[name].Columns {
				full[column] = rows[key][column]
			}
			lists[name] = append(lists[name], full)
		}
	}
	return lists
}

// pools say which values are drawn.
type pools struct {
	// corners has those on which our documented rules are not Zero's: numbers in keys whose texts sort
	// otherwise, and strings that are times.
	corners bool
	// stock leaves out what the stock client cannot get right from zero-cache. It refuses to test for the lack
	// of a related row. And it breaks ties by a key's columns as they are declared, where zero-cache sorts
	// them by name first.
	stock bool
}

func (p pools) of(table, column string) []any {
	if column == "id" {
		column = map[string]string{"projects": "project", "issues": "issue", "labels": "label", "notes": "note"}[table]
	}
	switch {
	case column == "issue" && p.corners:
		return []any{2.0, 10.0, 9.0, -1.0, 100.0, -20.0, 1.5}
	case column == "due" && p.corners:
		return []any{"2024-03-01T00:00:00Z", "2024-03-01", "2024-03-01T00:00:00.5Z", "2024-02-29T23:00:00-05:00", "2024-03-01T03:00:00+05:00", "2024-03", "soon"}
	}
	return map[string][]any{
		"issue": {1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0}, "due": {"mon", "tue", "wed", "2024"},
		"project": {"p", "q", "r"}, "person": {"ann", "bo"}, "label": {"bug", "idea", "ui"}, "note": {"a", "b", "c", "d", "e", "f"},
		"title": {"a", "A", "ab", "", "a_b", "50%", `a\b`, "é", "É", "\uffee", "😀"},
		"rank":  {0.0, 1.0, 2.0, -1.0, 0.5}, "open": {true, false},
	}[column]
}

func drawnTables() []string {
	return []string{"issues", "notes", "members", "tags", "projects", "labels"}
}

func (p pools) row(t *rapid.T, name string) row {
	r := row{}
	for _, column := range sorted(tables[name].Columns) {
		if slices.Contains(tables[name].Key, column) || rapid.IntRange(0, 5).Draw(t, "present") < 5 {
			r[column] = rapid.SampledFrom(p.of(name, column)).Draw(t, column)
		}
	}
	return r
}

func (p pools) writes(least, most int, deletes bool) *rapid.Generator[[]write] {
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) write {
		name := rapid.SampledFrom(drawnTables()).Draw(t, "table")
		return write{name, p.row(t, name), deletes && rapid.IntRange(0, 2).Draw(t, "delete") == 2}
	}), least, most)
}

// filled returns rows for every table, so that relations find some.
func (p pools) filled() (writes []write) {
	for _, name := range drawnTables() {
		for i := range map[string]int{"issues": 7, "notes": 6, "members": 4, "tags": 10, "projects": 3, "labels": 3}[name] {
			r := row{}
			for _, column := range sorted(tables[name].Columns) {
				values := p.of(name, column)
				if slices.Contains(tables[name].Key, column) {
					r[column] = values[i%len(values)]
				} else if (i+len(column))%6 != 5 {
					r[column] = values[(i*i+i/2)%len(values)]
				}
			}
			writes = append(writes, write{Table: name, Row: r})
		}
	}
	return writes
}

// canonical returns results as JSON with sorted members, and with none that is null.
func canonical[T any](results T) string {
	var decoded any
	text, _ := json.Marshal(results)
	_ = json.Unmarshal(text, &decoded)
	dropNulls(decoded)
	text, _ = json.Marshal(decoded)
	return string(text)
}

func dropNulls(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			dropNulls(item)
		}
	case row:
		maps.DeleteFunc(value, func(_ string, member any) bool { dropNulls(member); return member == nil })
	}
}
