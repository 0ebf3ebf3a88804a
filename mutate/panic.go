package mutate

import "fmt"

// A PanicError says that a mutator panicked. A server logs it, and does not tell the client its text.
type PanicError struct {
	Mutator string
	Value   any // what was given to panic
	Stack   []byte
}

// Error names the mutator and the value.
func (e *PanicError) Error() string {
	return fmt.Sprintf("the mutator %q panicked: %v", e.Mutator, e.Value)
}
