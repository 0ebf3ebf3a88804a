package adhoc

import (
	"database/sql/driver"
	"errors"
	"strconv"
	"sync"

	modernc "modernc.org/sqlite"
	"modernc.org/sqlite/vtab"
)

const (
	moduleName = "collection"
	// gateName is a function that runs a statement from inside another. See [conn.interruptibly].
	gateName = "claimcache_run"
	// instantCollation is the collation that compares times as package query does. See [Field.byInstant].
	instantCollation = "instant"
)

// A module lets SQLite call back into Go. The driver never forgets one, so all of an engine's connections
// share it, and it holds nothing once they have closed.
type module struct {
	driver modernc.Driver
	tables handles[*table]
	jobs   handles[func()]
}

func newModule() (*module, error) {
	m := &module{}
	gate := func(_ *modernc.FunctionContext, args []driver.Value) (driver.Value, error) {
		id, _ := args[0].(int64)
		job, err := m.jobs.get(id)
		if err == nil {
			job()
		}
		return nil, err
	}
	return m, errors.Join(m.driver.RegisterModule(moduleName, m), m.driver.RegisterScalarFunction(gateName, 1, gate),
		m.driver.RegisterCollationUtf8(instantCollation, compareInstants))
}

// Create implements [vtab.Module].
func (m *module) Create(ctx vtab.Context, args []string) (vtab.Table, error) {
	return m.Connect(ctx, args)
}

// Connect implements [vtab.Module]. The last argument is the table's handle.
func (m *module) Connect(ctx vtab.Context, args []string) (vtab.Table, error) {
	id, _ := strconv.ParseInt(args[len(args)-1], 10, 64) // no table has the handle 0
	t, err := m.tables.get(id)
	if err != nil {
		return nil, err
	}
	return t, ctx.Declare(t.schema())
}

// handles gives Go values numbers, by which SQL can name them.
type handles[T any] struct {
	mu     sync.Mutex
	last   int64
	values map[int64]T
}

func (h *handles[T]) add(value T) int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.values == nil {
		h.values = map[int64]T{}
	}
	h.last++
	h.values[h.last] = value
	return h.last
}

func (h *handles[T]) get(id int64) (T, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	value, ok := h.values[id]
	if !ok {
		return value, errors.New("no such handle")
	}
	return value, nil
}

func (h *handles[T]) remove(id int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.values, id)
}
