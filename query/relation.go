package query

import "slices"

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
}

// On relates a row to the rows of collection whose foreign field equals its local
// field. The empty collection is the row's own.
func On(local, collection, foreign string) Relation {
	return Relation{Collection: collection, Local: ParsePath(local), Foreign: ParsePath(foreign)}
}

// Select gives the related rows their own table, filter, order, limit and
// relations. The limit counts the rows related to one row.
func (r Relation) Select(q Query) Relation {
	r.Query = q
	return r
}

// Join yields a row once for each related row, which it puts in the field as.
// The filter and order of q see the row's own fields; its limit counts results.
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
