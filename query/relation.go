package query

import (
	"cmp"
	"slices"
)

// A Link says how related rows are attached to a row.
type Link string

// The links, named for the methods of [Query] that make them.
const (
	LinkJoin     Link = "join"
	LinkLeftJoin Link = "left join"
	LinkInclude  Link = "include"
)

// A Relation attaches to each row those rows whose Foreign field equals its
// Local field.
type Relation struct {
	Link       Link   `json:"link"`
	As         string `json:"as"`                   // the field of the result that holds them
	Collection string `json:"collection,omitempty"` // empty for the row's own
	Local      Path   `json:"local"`
	Foreign    Path   `json:"foreign"`
	Query      Query  `json:"query,omitzero"`
	// Junction, if not nil, stands between the two: see [Relation.Through].
	Junction *Relation `json:"junction,omitempty"`
}

// On relates a row to the rows of collection whose foreign field equals its local
// field. The empty collection is the row's own.
func On(local, collection, foreign string) Relation {
	return Relation{Collection: collection, Local: ParsePath(local), Foreign: ParsePath(foreign)}
}

// OnTable is [On] for another table of the row's own collection.
func OnTable(local, table, foreign string) Relation {
	return On(local, "", foreign).Select(All().From(table))
}

// Through relates rows by way of a junction table, in place of directly. The junction's local field
// must equal r's local one, and its foreign field r's foreign one. Its query may have only a filter.
// A row that several of the junction's lead to is related once.
//
//	query.OnTable("id", "labels", "id").Through(query.OnTable("issue_id", "issue_labels", "label_id"))
func (r Relation) Through(junction Relation) Relation {
	r.Junction = &junction
	return r
}

// Exists selects rows that have a related row. It is never unknown. The relation's query may have
// only a table and a filter.
func Exists(r Relation) Query { return Query{Filter: Filter{Op: OpExists, Relation: &r}} }

// Select gives the related rows their own table, filter, order, limit and
// relations. The limit counts the rows related to one row.
func (r Relation) Select(q Query) Relation {
	r.Query = q.From(cmp.Or(q.Table, r.Query.Table))
	return r
}

// Join yields a row once for each related row, which it puts in the field as.
// The filter and order of q see the related row's fields under that name, as in
// "owner.name". Its limit counts results.
func (q Query) Join(as string, r Relation) Query { return q.related(LinkJoin, as, r) }

// LeftJoin is [Query.Join], but also yields a row that has no related row, with
// null in the field as.
func (q Query) LeftJoin(as string, r Relation) Query { return q.related(LinkLeftJoin, as, r) }

// Include puts the array of each row's related rows in the field as.
func (q Query) Include(as string, r Relation) Query { return q.related(LinkInclude, as, r) }

func (q Query) related(link Link, as string, r Relation) Query {
	r.Link, r.As = link, as
	q.Related = append(slices.Clip(q.Related), r)
	return q
}
