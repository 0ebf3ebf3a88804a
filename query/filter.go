package query

// An Op is the test that a [Filter] makes.
type Op string

// The tests. Those from OpEq to OpLike compare Field with one value.
const (
	OpAll  Op = ""
	OpEq   Op = "eq"
	OpLt   Op = "lt"
	OpLte  Op = "lte"
	OpGt   Op = "gt"
	OpGte  Op = "gte"
	OpLike Op = "like"
	OpIn   Op = "in"   // Field equals one of Values
	OpNull Op = "null" // Field is null or missing
	OpKey  Op = "key"  // the row's key is one of Values, which are strings
	OpAnd  Op = "and"
	OpOr   Op = "or"
	OpNot  Op = "not"

	// No source is given these, nor a field that [Fold] or [Tuple] has made.
	OpContains Op = "contains" // Field is an array that has one of Values
	OpSearch   Op = "search"   // the words in Field fit the text that is the one value
	OpExists   Op = "exists"   // Relation has a row
)

// A Filter is a condition on one row. The zero value holds for every row.
type Filter struct {
	Op     Op       `json:"op,omitempty"`
	Field  Path     `json:"field,omitempty"`
	Values []Value  `json:"values,omitempty"`
	Of     []Filter `json:"of,omitempty"` // the operands of and, or and not

	Relation *Relation `json:"relation,omitempty"` // of exists
}

// Eq selects rows whose field equals value. [ValueOf] lists the types it takes.
func Eq(field string, value any) Query { return test(OpEq, field, value) }

// Lt selects rows whose field is less than value.
func Lt(field string, value any) Query { return test(OpLt, field, value) }

// Lte selects rows whose field is at most value.
func Lte(field string, value any) Query { return test(OpLte, field, value) }

// Gt selects rows whose field is greater than value.
func Gt(field string, value any) Query { return test(OpGt, field, value) }

// Gte selects rows whose field is at least value.
func Gte(field string, value any) Query { return test(OpGte, field, value) }

// In selects rows whose field equals one of values.
func In[T any](field string, values ...T) Query { return test(OpIn, field, values...) }

// Like selects rows whose field is a string that fits pattern, where % stands for
// any text, _ for one character, and a backslash makes the next character
// literal. Case matters.
func Like(field, pattern string) Query { return test(OpLike, field, pattern) }

// IsNull selects rows whose field is null or missing.
func IsNull(field string) Query { return test[Value](OpNull, field) }

// ByKey selects the rows that have these keys. See [Key].
func ByKey(keys ...string) Query {
	q := test(OpKey, "", keys...)
	q.Filter.Field = nil
	return q
}

// And selects rows that all of conditions select.
func And(conditions ...Query) Query { return combine(OpAnd, conditions) }

// Or selects rows that any of conditions selects.
func Or(conditions ...Query) Query { return combine(OpOr, conditions) }

// Not selects rows for which condition is false, which unknown is not.
func Not(condition Query) Query { return combine(OpNot, []Query{condition}) }

// Where narrows q to the rows that condition also selects.
func (q Query) Where(condition Query) Query {
	both := And(condition)
	switch q.Filter.Op {
	case OpAll:
		q.Filter = condition.Filter
	case OpAnd:
		// Staying flat keeps a loop that adds conditions within the nesting limit.
		q.Filter = Filter{Op: OpAnd, Of: append(both.Filter.Of, q.Filter.Of...)}
	default:
		q.Filter = Filter{Op: OpAnd, Of: append(both.Filter.Of, q.Filter)}
	}
	return q.failed(both.err)
}

func test[T any](op Op, field string, args ...T) Query {
	q := Query{Filter: Filter{Op: op, Field: ParsePath(field)}}
	for _, arg := range args {
		value, err := ValueOf(arg)
		q = q.failed(err)
		q.Filter.Values = append(q.Filter.Values, value)
	}
	return q
}

func combine(op Op, conditions []Query) Query {
	q := Query{Filter: Filter{Op: op}}
	for _, c := range conditions {
		q = q.failed(c.err)
		if c.Table != "" || c.Order != nil || c.Start != nil || c.Skip != 0 || c.Take != nil || c.Related != nil || c.Group != nil {
			q = q.failed(invalid("%s takes conditions only; put the table, order, limit and relations on its result", op))
		}
		q.Filter.Of = append(q.Filter.Of, c.Filter)
	}
	return q
}
