package write

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/mutate"
)

// mutators are those that a run can run again, by name.
type mutators struct {
	mu     sync.Mutex
	byName map[string]mutate.Mutator
}

// add keeps the first mutator of each name.
func (m *mutators) add(mutator mutate.Mutator) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byName == nil {
		m.byName = map[string]mutate.Mutator{}
	}
	if m.byName[mutator.Name()] == nil {
		m.byName[mutator.Name()] = mutator
	}
}

func (m *mutators) find(name string) mutate.Mutator {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.byName[name]
}

func (m *mutators) names() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.byName))
}

// CheckMutator refuses a mutator that could not be stored and found again by its name.
func CheckMutator(m mutate.Mutator) error {
	if m == nil || m.Name() == "" {
		return errors.New("a mutation needs a mutator with a name")
	}
	for _, builtin := range mutate.Builtins() {
		if m.Name() == builtin.Name() && m != builtin {
			return fmt.Errorf("the name %q is that of a built-in mutator; give this one another", m.Name())
		}
	}
	return change.CheckName(m.Name())
}
