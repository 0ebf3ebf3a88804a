package adhoc

import "cmp"

// traits are what decide how an expression compares.
type traits struct {
	time   bool // it may be a time from a row
	loose  bool // it may be such a time, and have no collation
	holds  bool // it may be JSON with times inside
	dated  bool // SQLite has spelt it as a time. Such values sort as text, but may meet another spelling
	text   bool // it may be a column that compares as text
	plain  bool // it is a table's column of that kind, a string that is no time, or a value that is computed
	stored bool // it is a table's column that has no times
	inner  bool // it may come from inside JSON
	marked bool // it has a COLLATE that was added, which SQLite applies to all that surrounds it

	collation string // what the statement's own COLLATE says
	inherited string // likewise, for the expression that a name stands for
}

func (t traits) or(other traits) traits {
	return traits{
		time: t.time || other.time, loose: t.loose || other.loose, holds: t.holds || other.holds, dated: t.dated || other.dated,
		text: t.text || other.text, plain: t.plain || other.plain, marked: t.marked || other.marked,
		stored: t.stored || other.stored, inner: t.inner || other.inner,
		collation: cmp.Or(t.collation, other.collation), inherited: cmp.Or(t.inherited, other.inherited),
	}
}

// byInstant reports whether it is surely a column with the collation of times.
func (t traits) byInstant() bool { return t.time && !t.loose && !t.text }

func (c column) traits() traits {
	unknown := c.hidden && c.byInstant() // only an index names it
	time := c.byInstant() && (c.texts == someTimes || c.holdsTimes || unknown)
	return traits{time: time, holds: c.holdsTimes || unknown, text: !time, plain: !time, stored: !time}
}

// An expression is a part of a statement.
type expression struct {
	traits
	start, end int
	name       string       // if it is a column
	parts      []expression // of a row value or a subquery
	isQuery    bool
	tests      []expression // the marked conditions that AND and OR have joined into it
}

// mayBeRow reports whether e may have several columns.
func (e expression) mayBeRow() bool {
	return len(e.parts) > 1 || len(e.parts) == 1 && e.parts[0].isStar()
}

// isStar reports whether e is the * of a SELECT, which takes no COLLATE.
func (e expression) isStar() bool { return e.name == "*" }

// markedTests returns the conditions in e that have an added COLLATE.
func (e expression) markedTests() []expression {
	if e.tests == nil && e.marked {
		return []expression{e}
	}
	return e.tests
}

// madeFrom returns the traits of a new value that is made from some others.
func madeFrom(from ...expression) (t traits) {
	for _, e := range from {
		t = t.or(traits{holds: e.holds, marked: e.marked, collation: e.collation})
	}
	return t
}

// oneOf returns the traits of a value that is any of some others.
func oneOf(among ...expression) traits {
	t := madeFrom(among...)
	for _, e := range among {
		t = t.or(traits{time: e.time, loose: e.time, dated: e.dated, inner: e.inner})
	}
	return t
}
