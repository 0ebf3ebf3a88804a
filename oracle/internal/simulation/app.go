package simulation

import (
	"context"
	"fmt"
	"strconv"

	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

// The app has one table of a dozen rows at most, so that its reads and writes keep meeting.
const (
	collection = "items"
	keys       = 12
	groups     = 3
)

type row struct {
	ID    string `json:"id"`
	Group int    `json:"g"`
	N     int    `json:"n"`
	Ref   string `json:"ref"`    // the key of another row
	By    int    `json:"writer"` // the op that last wrote it
	Title string `json:"title"`
	Tags  [2]int `json:"tags"`
}

// newRow makes the fields that no mutator patches from the others, which spares the log from showing them.
func newRow(id string, group, n int, ref string, by int) row {
	return row{id, group, n, ref, by, nth(n, "Red fox", "red Hen", "Blue FOX", "café", "fox hole"), [2]int{n % 3, place(ref) % 4}}
}

func key(n int) string { return string(rune('a' + n%keys)) }

// An op is the arguments of the app's one mutator. The server makes its own changes with ops too.
type op struct {
	ID      int
	Verb    verb
	A, B, C int
}

func (o op) String() string {
	return fmt.Sprintf("#%d %s(%s %s g%d %d)", o.ID, o.Verb, key(o.A), key(o.B), o.B%groups, o.C%10)
}

type verb string

const (
	put      verb = "put"
	insert   verb = "insert"
	patch    verb = "patch"
	remove   verb = "delete"
	add      verb = "add"      // reads a row
	double   verb = "double"   // finds a row by its key
	transfer verb = "transfer" // reads two, and may be refused
	take     verb = "take"     // reads through a window
	total    verb = "total"    // reads a group
	tally    verb = "tally"    // counts the rows that refer to one, of which there are often none
	idle     verb = "idle"     // changes nothing
)

func newOp(id, a, b, c int) op {
	d := dice{mix(uint64(a), uint64(b), uint64(c))}
	if d.roll(2) == 0 { // half of all ops meet on three rows
		a %= 3
	}
	return op{id, choose(&d, put, put, insert, patch, remove, add, add, double, transfer, transfer, take, take, total, tally, idle), a, b, c}
}

const errOverdrawn = mutate.Code("overdrawn")

// run is the mutator.
func (o op) run(ctx context.Context, tx mutate.Tx) error {
	fresh := newRow(key(o.A), o.B%groups, o.C%10, key(o.B), o.ID)
	set := func(id, field string, value int) error {
		return tx.Patch(ctx, "", id, map[string]int{field: value, "writer": o.ID})
	}
	var from, to row
	var found []row
	switch o.Verb {
	case idle:
		return nil
	case put:
		return tx.Put(ctx, "", fresh.ID, fresh)
	case insert:
		return tx.Insert(ctx, "", fresh.ID, fresh)
	case patch:
		return set(fresh.ID, "g", fresh.Group)
	case remove:
		return tx.Delete(ctx, "", fresh.ID)
	case add:
		if err := tx.Get(ctx, "", fresh.ID, &to); err != nil {
			return err
		}
		return set(to.ID, "n", to.N+1)
	case double:
		if err := tx.Find(ctx, query.ByKey(fresh.ID), &found); err != nil || len(found) == 0 {
			return err
		}
		return set(fresh.ID, "n", (2*found[0].N+1)%10)
	case transfer:
		if err := tx.Get(ctx, "", key(o.A), &from); err != nil {
			return err
		}
		if from.N < 2 {
			return errOverdrawn
		}
		if err := set(from.ID, "n", from.N-2); err != nil {
			return err
		}
		if err := tx.Get(ctx, "", key(o.B), &to); err != nil {
			return err
		}
		return set(to.ID, "n", to.N+2)
	case take:
		if err := tx.Find(ctx, query.Eq("g", fresh.Group).OrderBy("n").Limit(1), &found); err != nil || len(found) == 0 {
			return err
		}
		return set(found[0].ID, "g", (fresh.Group+1)%groups)
	case tally:
		if err := tx.Find(ctx, query.Eq("ref", fresh.Ref), &found); err != nil {
			return err
		}
		fresh.Ref, fresh.N = key(o.C), len(found)
		return tx.Put(ctx, "", fresh.ID, fresh)
	default:
		if err := tx.Find(ctx, query.Eq("g", fresh.Group), &found); err != nil {
			return err
		}
		fresh.Group, fresh.N = o.C%groups, 0
		for _, r := range found {
			fresh.N = (fresh.N + r.N) % 10
		}
		return tx.Put(ctx, "", fresh.ID, fresh)
	}
}

// queryOf returns one of the app's queries. Those whose results are made of several rows come only if asked for.
func queryOf(a, b int, related bool) query.Query {
	group, limit := query.Eq("g", b%groups), 1+b/groups%4
	shapes := []query.Query{
		query.All(),
		group,
		group,
		query.Gte("n", b%10),
		query.ByKey(key(b)),
		query.Or(group, query.Lt("n", 3)),
		query.Not(group).OrderByDesc("n"),
		group.OrderBy("n").Limit(limit),
		query.All().OrderByDesc("n").Limit(limit),
		query.All().OrderBy("n").Offset(b % 5).Limit(limit),
		query.In("g", b%groups, (b+1)%groups).OrderBy("n").Offset(1 + b%2).Limit(limit),
		query.And(group, nth(b/groups, query.Contains("tags", b%4), query.Search("fo", "title"), query.Like(query.Fold("title"), "RED%"))),
		group.OrderBy(query.Fold("title")).Limit(limit),
	}
	if related {
		shapes = append(shapes,
			nth(b, query.Gte("g", 1), query.All()).GroupBy("g").Count("count").Sum("sum", "n").Max("max", "n").OrderByDesc("sum"),
			group.Count("count").Sum("sum", "n").Max("max", "n"),
			query.And(group, query.Exists(query.On("ref", "", "id").Select(query.Lt("n", 5)))),
			query.And(query.Exists(query.On("ref", "", "id").Select(query.Lt("n", 5))), query.Not(query.Exists(query.On("id", "", "ref").Select(group)))),
			group.Join("other", query.On("ref", "", "id")).OrderBy("other.n").Limit(limit),
			group.Join("other", query.On("ref", "", "id")),
			query.Lt("n", 5).OrderBy("n").Limit(limit).LeftJoin("other", query.On("ref", "", "id")),
			query.ByKey(key(b), key(b+1)).Include("peers", query.On("g", "", "g").Select(query.All().OrderBy("n").Limit(2))))
	}
	return nth(a, shapes...)
}

// statementOf returns one of the app's SQL statements, with the query that has the same answer.
func statementOf(a, b int, grouped bool) (string, query.Query) {
	const rows = "SELECT id, g, n, ref, writer, title, tags FROM items "
	switch {
	case a%3 == 0 && grouped:
		return "SELECT g, count(*) AS count, sum(n) AS sum, max(n) AS max FROM items GROUP BY g ORDER BY g",
			query.All().GroupBy("g").Count("count").Sum("sum", "n").Max("max", "n").OrderBy("g")
	case a%3 == 1:
		return fmt.Sprintf(rows+"WHERE n >= %d ORDER BY n, id LIMIT 3", b%10), query.Gte("n", b%10).OrderBy("n").Limit(3)
	}
	return fmt.Sprintf(rows+"WHERE g = %d ORDER BY id", b%groups), query.Eq("g", b%groups)
}

// groupOf returns the group whose rows alone q asks for, or -1.
func groupOf(q query.Query) int {
	for g := range groups {
		if f := q.Filter; f.Op == query.OpEq && f.Field.String() == "g" && f.Values[0].String() == strconv.Itoa(g) {
			return g
		}
	}
	return -1
}
