package differential_test

import (
	"reflect"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
)

// A state that "decides" is one in which getting that part wrong would change an answer.
const (
	severalTables = "a write spans tables"
	rowEnters     = "a write moves a row into a query"
	rowLeaves     = "a write moves a row out of a query"
	rowDisplaced  = "a row that was not written enters or leaves"
	addBrings     = "an added query brings rows"
	dropTakes     = "a dropped query takes rows away"
	permitHides   = "a permission hides held rows"
	permitShows   = "a permission brings rows back"
	branchDecides = "the last branch of an or decides"
	limitDecides  = "the limit of an include decides"
	nullsDecide   = "the place of nulls decides"
	joinMatches   = "a join has results"
	twoLevels     = "results nest two levels deep"
)

// reach asks for least visits to each state.
func (g grammar) reach(least int) campaign.Reach {
	names := []string{
		severalTables, rowEnters, rowLeaves, rowDisplaced, addBrings, dropTakes,
		branchDecides, limitDecides, nullsDecide, joinMatches, twoLevels,
	}
	if !g.shared {
		names = append(names, permitHides, permitShows)
	}
	reach := campaign.Reach{Fixed: len(g.fixed())}
	for _, name := range names {
		reach.States = append(reach.States, campaign.State{Name: name, Min: least})
	}
	return reach
}

func (r reference) visit(t *campaign.T) {
	visited := map[string]bool{}
	visit := func(name string, reached bool) {
		if reached {
			visited[name] = true
			t.Visit(name)
		}
	}
	for i, op := range r.Operations {
		before, after := idsIn(values(r.states[i].held)), idsIn(values(r.states[i+1].held))
		came, went := missingFrom(before, after), missingFrom(after, before)
		var written []string
		for _, w := range op.Write {
			written = append(written, w.id())
			visit(severalTables, w.Table != op.Write[0].Table)
		}
		visit(rowEnters, op.Write != nil && came != nil)
		visit(rowLeaves, op.Write != nil && went != nil)
		visit(rowDisplaced, op.Write != nil && missingFrom(written, slices.Concat(came, went)) != nil)
		visit(addBrings, op.Add != nil && came != nil)
		visit(dropTakes, op.Drop != nil && went != nil)
		visit(permitHides, op.Permit != nil && went != nil)
		visit(permitShows, op.Permit != nil && came != nil)

		for number, results := range r.states[i+1].results {
			q := r.query(number)
			decides := func(change func(*query.Query, query.Link)) bool {
				other := changed(q, "", change)
				return !reflect.DeepEqual(other, q) && !slices.Equal(results, find(r.states[i+1].visible, other))
			}
			visit(branchDecides, !visited[branchDecides] && decides(dropBranch))
			visit(limitDecides, !visited[limitDecides] && decides(raiseIncludeLimit))
			visit(nullsDecide, nullsMeetValues(results, q))
			visit(joinMatches, anyHas(results, "r."+idField))
			visit(twoLevels, anyHas(results, "r.0.r.0", "r.0.r."+idField, "r.r.0", "r.r."+idField))
		}
	}
}

func missingFrom(have, wanted []string) (missing []string) {
	for _, item := range wanted {
		if !slices.Contains(have, item) {
			missing = append(missing, item)
		}
	}
	return missing
}

// changed returns a copy of q with a change at every level.
func changed(q query.Query, link query.Link, change func(*query.Query, query.Link)) query.Query {
	change(&q, link)
	q.Related = slices.Clone(q.Related)
	for i, r := range q.Related {
		q.Related[i].Query = changed(r.Query, r.Link, change)
	}
	return q
}

func dropBranch(q *query.Query, _ query.Link) {
	if f := &q.Filter; f.Op == query.OpOr && len(f.Of) > 1 {
		f.Of = f.Of[:len(f.Of)-1]
	}
}

func raiseIncludeLimit(q *query.Query, link query.Link) {
	if link == query.LinkInclude && q.Take != nil {
		*q = q.Limit(*q.Take + 1)
	}
}

func nullsMeetValues(results []string, q query.Query) bool {
	if len(q.Order) == 0 || len(results) == 0 {
		return false
	}
	isNull := func(result string) bool { return gjson.Get(result, q.Order[0].Field.String()).Type == gjson.Null }
	return isNull(results[0]) != isNull(results[len(results)-1])
}

func anyHas(results []string, paths ...string) bool {
	return slices.ContainsFunc(results, func(result string) bool {
		return slices.ContainsFunc(gjson.GetMany(result, paths...), gjson.Result.Exists)
	})
}
