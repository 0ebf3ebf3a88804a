package simulation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
)

// A file is a cache file on a machine of its own, with what the model knows of it.
type file struct {
	sim        *sim
	name, path string
	lock       chan struct{} // is full during a write transaction
	clockError atomic.Int64  // how far the machine's clock is ahead
	witness    *cache.DB     // reads the outbox past the gates and the faults

	// The sim's mutex guards the rest.
	outboxes    []outbox // as each commit has left it
	generations int      // how many it has had since it was new
	version     int      // the highest schema version that has opened it
	floors      [2]floor // by schema version
	forcing     int      // purges under way that may delete unsent mutations
	startedOver int      // requests for everything that its processes have made
}

// An outbox is what a file listed after one commit.
type outbox struct {
	entries []entry
	// confirmed is the first state of the server that has every mutation which has left by then.
	confirmed int
}

type entry struct {
	*mutation
	id    int64
	state cache.MutationState
}

func (e entry) live() bool { return e.state == cache.Pending || e.state == cache.Accepted }

func (o outbox) find(m *mutation) (entry, bool) {
	i := slices.IndexFunc(o.entries, func(e entry) bool { return e.mutation == m })
	if i < 0 {
		return entry{}, false
	}
	return o.entries[i], true
}

func (f *file) outbox() outbox { return f.outboxes[len(f.outboxes)-1] }

// newFile makes an empty file, or a copy of from as a cloned machine would have it.
func (s *sim) newFile(from *file) (*file, error) {
	f := &file{sim: s, name: fmt.Sprint("file", len(s.files)), lock: make(chan struct{}, 1), outboxes: []outbox{{}}}
	f.path = filepath.Join(s.dir, f.name)
	var err error
	if from == nil {
		err = f.create()
	} else {
		err = f.copy(from)
	}
	if err == nil {
		f.witness, err = cache.Open(context.Background(), f.path, cache.ReadOnly())
	}
	if err != nil {
		return nil, err
	}
	s.files = append(s.files, f)
	return f, nil
}

func (f *file) create() error {
	if len(f.sim.files) > 0 {
		return f.copy(f.sim.files[0]) // which is still empty, and copying is quicker
	}
	db, err := cache.Open(context.Background(), f.path)
	if err != nil {
		return err
	}
	return db.Close()
}

func (f *file) copy(from *file) error {
	for _, suffix := range []string{"", "-wal"} {
		bytes, err := os.ReadFile(from.path + suffix)
		if err == nil {
			err = os.WriteFile(f.path+suffix, bytes, 0o600)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	f.sim.mu.Lock()
	defer f.sim.mu.Unlock()
	f.outboxes, f.generations, f.version = []outbox{from.outbox()}, from.generations, from.version
	f.floors = from.floors
	f.clockError.Store(from.clockError.Load())
	return nil
}

// committed takes note of a transaction, before any other goroutine has run.
func (f *file) committed(w writing) {
	var listed []cache.Mutation
	if w.outbox {
		var err error
		if listed, err = f.witness.Mutations(context.Background(), collection); err != nil {
			f.sim.fail(err)
			return
		}
	}
	f.sim.mu.Lock()
	defer f.sim.mu.Unlock()
	if w.generation {
		f.generations++
	}
	if w.outbox {
		f.relist(listed)
	}
}

// relist judges how the outbox has changed.
func (f *file) relist(listed []cache.Mutation) {
	s, before := f.sim, f.outbox()
	now := outbox{confirmed: before.confirmed}
	for _, m := range listed {
		var o op
		if err := json.Unmarshal(m.Args, &o); err != nil || s.mutations[o.ID] == nil {
			s.violated(OutboxSurvives, "%s lists a mutation that nobody made: %s", f.name, m.Args)
			return
		}
		if old, listed := before.find(s.mutations[o.ID]); listed && old.id != m.ID && old.resentAs != nil {
			s.mutations[o.ID] = old.resentAs
		}
		e := entry{s.mutations[o.ID], m.ID, m.State}
		if _, twice := now.find(e.mutation); twice {
			s.violated(AppliedOnce, "%s lists %v twice", f.name, e.op)
		}
		if !e.stored {
			e.stored, e.follows = true, slices.Clone(now.entries)
		}
		f.judgeState(e)
		now.entries = append(now.entries, e)
	}
	for _, e := range before.entries {
		_, stays := now.find(e.mutation)
		switch {
		case stays, e.discarded:
		case f.forcing > 0:
			e.discarded = true
		case !e.live() && s.did[Purge]:
		case !e.live():
			s.violated(OutboxSurvives, "%v was %s, and has left %s unasked", e.op, e.state, f.name)
		case e.processedAt == 0:
			s.violated(NoFalseConfirm, "%v has left %s, and the server has never had it", e.op, f.name)
		case !e.applied && !s.did[Purge] && !s.did[Restore]:
			s.violated(NoFalseConfirm, "%v has left %s as confirmed, and the server refused it", e.op, f.name)
		case !s.did[Purge]:
			now.confirmed = max(now.confirmed, e.dueAt)
		}
	}
	if len(now.entries) > s.OutboxLimit {
		s.violated(OutboxSurvives, "%s lists %d mutations, past its limit", f.name, len(now.entries))
	}
	if now.confirmed > before.confirmed {
		f.judgeConfirmation(now.confirmed)
	}
	if !slices.Equal(now.entries, before.entries) {
		f.outboxes = append(f.outboxes, now)
		s.note(f.name, "outbox %v", now.entries)
	}
}

// judgeConfirmation holds a whole copy to be as new as state n in the very commit that confirms it,
// since the app might not read before the rows have caught up.
func (f *file) judgeConfirmation(n int) {
	s := f.sim
	if !s.World.transactional() || s.World.partial() || f.generations > 1 {
		return
	}
	rows, err := cache.View[row](f.witness.Peek(collection)).Confirmed().Find(context.Background(), query.All())
	if err != nil || !slices.ContainsFunc(s.states[n:], func(later state) bool { return slices.Equal(later.visible().rows(), rows) }) {
		s.violated(NoFalseConfirm, "%s has confirmed the mutation of state %d, and has the rows %v (%v)", f.name, n, rows, err)
	}
}

func (f *file) judgeState(e entry) {
	s := f.sim
	switch {
	case e.state == cache.Refused && !e.refused && !e.discarded:
		s.violated(OutboxSurvives, "%s calls %v refused, which the server did not do", f.name, e.op)
	case e.state == cache.Doubtful && !s.did[Restore]:
		s.violated(OutboxSurvives, "%s calls %v doubtful, though the server has forgotten nothing", f.name, e.op)
	case e.state == cache.Doubtful:
		e.doubted = true
	}
}

func (e entry) String() string { return fmt.Sprintf("#%d:%s", e.ID, e.state) }

// check verifies the engine's own invariants.
func (f *file) check() {
	if err := f.witness.Check(context.Background()); err != nil {
		f.sim.violated(SoundFile, "%s: %v", f.name, err)
	}
}
