package pushdown

import (
	"slices"
	"strconv"
	"strings"

	"github.com/claimcache/claimcache/internal/remote/pg"
)

// hole stands for a parameter in a cond's text. No Postgres name has it.
const hole = "\x00"

// A cond is SQL that selects at least the rows that it was asked for.
type cond struct {
	text string
	args []string
	// wide says that it may select other rows too, irregular ones aside.
	wide bool
}

const (
	sqlTrue  = "true = true"
	sqlFalse = "false"
)

func constant(holds bool) cond {
	if holds {
		return cond{text: sqlTrue}
	}
	return cond{text: sqlFalse}
}

func (c cond) widened() cond {
	c.wide = c.text != sqlFalse
	return c
}

// anything stands for a condition that Postgres cannot test.
func anything() cond { return constant(true).widened() }

func compare(operand, op, value string) cond {
	return cond{text: operand + " " + op + " " + hole, args: []string{value}}
}

func oneOf(operand string, values []string) cond {
	switch len(values) {
	case 0:
		return constant(false)
	case 1:
		return compare(operand, "=", values[0])
	}
	return cond{text: operand + " IN (" + hole + strings.Repeat(", "+hole, len(values)-1) + ")", args: values}
}

func isNull(c *pg.Column) cond {
	if c.NotNull {
		return constant(false)
	}
	return cond{text: pg.Quote(c.Name) + " IS NULL"}
}

func notNull(c *pg.Column) cond {
	if c.NotNull {
		return constant(true)
	}
	return cond{text: pg.Quote(c.Name) + " IS NOT NULL"}
}

// not takes a test of one column that is not wide, and leaves out nulls as SQL does.
func not(c cond) cond { return cond{text: "NOT (" + c.text + ")", args: c.args} }

func and(conds ...cond) cond { return join(" AND ", sqlTrue, sqlFalse, conds) }
func or(conds ...cond) cond  { return join(" OR ", sqlFalse, sqlTrue, conds) }

func join(op, neutral, decisive string, conds []cond) cond {
	if i := slices.IndexFunc(conds, func(c cond) bool { return c.text == decisive && !c.wide }); i >= 0 {
		return conds[i]
	}
	var all cond
	var texts []string
	for _, c := range conds {
		all.wide = all.wide || c.wide
		if c.text != neutral {
			texts, all.args = append(texts, c.text), append(all.args, c.args...)
		}
	}
	switch {
	case slices.Contains(texts, decisive):
		all.text, all.args = decisive, nil
	case len(texts) == 0:
		all.text = neutral
	case len(texts) == 1:
		all.text = texts[0]
	default:
		all.text = "(" + strings.Join(texts, op) + ")"
	}
	return all
}

// request numbers the parameters. It returns nil if c selects nothing.
func (c cond) request() *Request {
	if c.text == sqlFalse {
		return nil
	}
	r := &Request{Params: map[string]string{}}
	var where strings.Builder
	for i, part := range strings.Split(c.text, hole) {
		if i > 0 {
			r.Params[strconv.Itoa(i)] = c.args[i-1]
			where.WriteString("$" + strconv.Itoa(i))
		}
		where.WriteString(part)
	}
	r.Where = where.String()
	return r
}
