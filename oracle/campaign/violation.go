package campaign

import (
	"errors"
	"fmt"
)

// A Violation says that the system broke a law. Any other failure of a history is a setup error,
// which says nothing about the laws.
type Violation struct {
	Law    string // one word, such as "HalfOpen"
	Detail string // what was seen, and what the model expected
}

// Violated returns a [*Violation] of law. Return it from a property's Check, wrapped or not, or pass
// it to Error or Fatal in any test.
func Violated(law, format string, args ...any) error {
	return &Violation{Law: law, Detail: fmt.Sprintf(format, args...)}
}

// Error returns "law NAME violated: DETAIL". Tools read this form from test output.
func (v *Violation) Error() string { return "law " + v.Law + " violated: " + v.Detail }

// lawOf returns the law that err violates, or "" for a setup error.
func lawOf(err error) string {
	if v, ok := errors.AsType[*Violation](err); ok {
		return v.Law
	}
	return ""
}
