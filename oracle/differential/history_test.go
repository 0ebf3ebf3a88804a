package differential_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/query"
)

// Every row has two fields beside the generated ones.
const (
	idField  = "_id" // its wire key, by which it is found inside a result
	allField = "_on" // always 1, which relates it to the marker row
)

// tables lacks the default one, since a read of that fails while a client holds none of its rows.
func tables() []string { return []string{"s", "t", "u"} }

// A history is what happens on a server, and the setups to play it under.
type history struct {
	Operations []operation
	Setups     []setup
}

// An operation has one of its fields set.
type operation struct {
	Write  []write      `json:",omitempty"` // one transaction
	Add    *query.Query `json:",omitempty"` // a named query, whose argument is the operation's number
	Drop   *int         `json:",omitempty"` // counts round the queries that are listed
	Permit *permit      `json:",omitempty"`
}

// A write puts Value, or with a Field patches that field of a row that exists. With no
// Value it deletes.
type write struct {
	Table, Key string
	Field      string `json:",omitempty"`
	Value      string `json:",omitempty"`
}

// A permit replaces the permission of one table.
type permit struct {
	Table  string
	Filter query.Filter
}

// A setup holds the choices that must change no answer.
type setup struct {
	Batch   int  `json:",omitempty"` // operations between two answers, whose writes share a commit
	Split   bool `json:",omitempty"` // each row has a commit of its own instead
	Narrow  bool `json:",omitempty"` // all but one connection of each read pool are kept busy
	Indexes bool `json:",omitempty"`
	Reopen  bool `json:",omitempty"` // the server and the cache file, after each answer
}

func (w write) id() string { return w.Table + "/" + w.Key }

// row returns what a put stores.
func (w write) row() string {
	head := fmt.Sprintf(`{"%s":%s,"%s":1`, idField, text(w.id()), allField)
	if w.Value == "{}" {
		return head + "}"
	}
	return head + "," + w.Value[1:]
}

// listed returns the numbers of the operations whose queries are listed after the first n.
func (h history) listed(n int) (numbers []int) {
	for i, op := range h.Operations[:n] {
		switch {
		case op.Add != nil:
			numbers = append(numbers, i)
		case op.Drop != nil && len(numbers) > 0:
			at := *op.Drop % len(numbers)
			numbers = slices.Delete(numbers, at, at+1)
		}
	}
	return numbers
}

// named returns those of some listed queries that are also asked for by name. The authority refuses totals, and
// beside the results of an Exists it sends rows that the reference does not predict.
func (h history) named(numbers []int) []int {
	return slices.DeleteFunc(slices.Clone(numbers), func(number int) bool {
		return h.query(number).Group != nil || strings.Contains(text(h.query(number)), `"op":"exists"`)
	})
}

func (h history) query(number int) query.Query { return *h.Operations[number].Add }

// permissions returns each table's filter after the first n operations.
func (h history) permissions(n int) map[string]query.Filter {
	filters := map[string]query.Filter{}
	for _, op := range h.Operations[:n] {
		if op.Permit != nil {
			filters[op.Permit.Table] = op.Permit.Filter
		}
	}
	return filters
}

// plain returns h as a replay would get it back, with nil for each empty list.
func (h history) plain() (back history) {
	if err := json.Unmarshal([]byte(text(h)), &back); err != nil {
		panic(err)
	}
	return back
}

func text(v any) string {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return string(data)
}
