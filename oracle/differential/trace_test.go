package differential_test

import (
	"fmt"
	"slices"
	"strings"
)

// A domain is the rows that an answer is drawn from.
type domain int

const (
	everyHeldRow domain = iota // all that the listed queries bring, sorted; there is no query
	storedRows                 // all of the server's, for a query without its relations
	heldRows                   // those that the listed queries bring
	visibleRows                // those that the permissions allow
)

// A question is what one reader was asked.
type question struct {
	reader string
	over   domain
	after  int // this many operations
	number int // of the operation that added the query
}

func (q question) String() string {
	if q.over == everyHeldRow {
		return fmt.Sprintf("after operation %d, %s", q.after-1, q.reader)
	}
	return fmt.Sprintf("after operation %d, %s for query %d", q.after-1, q.reader, q.number)
}

// A judge returns a violation if an answer is wrong.
type judge func(q question, got []string) error

// A trace records one playing of a history.
type trace struct {
	lines   []string
	answers map[question][]string
}

func newTrace() *trace { return &trace{answers: map[question][]string{}} }

func (t *trace) operation(number int, op operation) { t.note("operation %d: %s", number, text(op)) }

func (t *trace) note(format string, args ...any) {
	t.lines = append(t.lines, fmt.Sprintf(format, args...))
}

func (t *trace) record(q question, got []string) {
	t.answers[q] = got
	t.note("    %v: %s", q, outline(got))
}

func (t *trace) String() string { return strings.Join(t.lines, "\n") }

// outline shows each result as the IDs of its rows.
func outline(results []string) string {
	parts := make([]string, len(results))
	for i, result := range results {
		parts[i] = strings.Join(idsIn([]string{result}), "+")
	}
	return "[" + strings.Join(parts, " ") + "]"
}

func difference(got, want []string, whose string) string {
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	at := func(results []string) string { return append(slices.Clip(results), "missing")[i] }
	return fmt.Sprintf("got %s, but %s has %s; result %d is %s, against %s", outline(got), whose, outline(want), i, at(got), at(want))
}
