package authority

import "github.com/claimcache/claimcache/authority/internal/store"

// A mark is a point in a batch to which it can go back: the start of a push, or of a mutation.
type mark struct {
	name  string // of its savepoint
	outer *mark  // an earlier one, if that is still needed
	rows  map[store.Name]prior
	saved bool // it has a savepoint, which it needs only once the app runs SQL
}

// A prior is what the batch had written to a row at a mark, if anything.
type prior struct {
	value    []byte
	replaced bool
}

// remember comes before each write of a row.
func (m *mark) remember(writes map[store.Name][]byte, name store.Name) {
	for ; m != nil; m = m.outer {
		if m.rows == nil {
			m.rows = map[store.Name]prior{}
		}
		if _, known := m.rows[name]; !known {
			old, replaced := writes[name]
			m.rows[name] = prior{old, replaced}
		}
	}
}

// save comes before the app's SQL.
func (m *mark) save(tx *store.Tx) error {
	if m == nil || m.saved {
		return nil
	}
	if err := m.outer.save(tx); err != nil {
		return err
	}
	err := tx.Exec("SAVEPOINT " + m.name)
	m.saved = err == nil
	return err
}

// release keeps all that was done since m.
func (m *mark) release(tx *store.Tx) error {
	if !m.saved {
		return nil
	}
	return tx.Exec("RELEASE SAVEPOINT " + m.name)
}

// rollBack undoes it.
func (m *mark) rollBack(b *batch) error {
	for name, p := range m.rows {
		if p.replaced {
			b.writes[name] = p.value
		} else {
			delete(b.writes, name)
		}
	}
	if !m.saved {
		return nil
	}
	if err := b.tx.Exec("ROLLBACK TO SAVEPOINT " + m.name); err != nil {
		return err
	}
	return m.release(b.tx)
}
