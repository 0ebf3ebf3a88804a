package write

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/engine/draft"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/mutate"
)

// maxDrafts is how often a mutator is run again because the rows moved under it. After
// that its effects are stored as they are, and the next rebase mends them.
const maxDrafts = 8

// ErrNoSender refuses a mutation that nothing could send.
var ErrNoSender = errors.New("the run cannot send mutations; give it a source that pushes, or a Send function")

var errMoved = errors.New("the rows have changed since the mutator read them")

// mutators are those that this run can run again, by name.
type mutators struct {
	byName sync.Map
	group  *session.Group // in which their mutations are stored
}

func (m *mutators) names() (names []string) {
	for name := range m.byName.Range {
		names = append(names, name.(string)) //nolint:forcetypeassert // nothing else is stored
	}
	return names
}

func (m *mutators) find(name string) (mutate.Mutator, bool) {
	found, _ := m.byName.Load(name)
	mutator, ok := found.(mutate.Mutator)
	return mutator, ok
}

func encode(call mutate.Call) (m outbox.Mutation, err error) {
	if call.Mutator == nil || call.Mutator.Name() == "" {
		return m, errors.New("a mutation needs a mutator with a name")
	}
	m.Name = call.Mutator.Name()
	if err = change.CheckName(m.Name); err == nil {
		m.Args, err = json.Marshal(call.Args)
	}
	if err == nil {
		err = checkArgs(m.Args)
	}
	if err != nil {
		return m, fmt.Errorf("the mutation %.80q: %w", m.Name, err)
	}
	return m, nil
}

// checkArgs holds arguments to the limits of a row. A server would fail the whole push
// for them, again and again, and so block the mutations behind.
func checkArgs(args []byte) error {
	if len(args) > limit.RowBytes {
		return limit.Row()
	}
	if args[0] != '{' {
		args = slices.Concat([]byte(`{"":`), args, []byte(`}`))
	}
	_, err := rowjson.Append(nil, args)
	return err
}

// isBuiltin reports whether a mutator has one effect, which the overlay keeps right with
// no need to run it again.
func isBuiltin(name string) bool {
	return slices.ContainsFunc(mutate.Builtins(), func(m mutate.Mutator) bool { return m.Name() == name })
}

// Mutate runs a mutator, and stores the mutation and its effects durably.
func (r *Writer) Mutate(ctx context.Context, call mutate.Call) (id int64, err error) {
	if !r.config.Sends() {
		return 0, ErrNoSender
	}
	m, err := encode(call)
	if err != nil {
		return 0, err
	}
	m.SchemaVersion = r.session.SchemaVersion
	r.mutators.byName.LoadOrStore(m.Name, call.Mutator)
	for drafts := 1; ; drafts++ {
		if id, err = r.tryMutate(ctx, call.Mutator, m, drafts == maxDrafts); !errors.Is(err, errMoved) {
			return id, err
		}
	}
}

func (r *Writer) tryMutate(ctx context.Context, mutator mutate.Mutator, m outbox.Mutation, last bool) (id int64, err error) {
	d := &draft.Draft{Read: func(ctx context.Context, fn func(*read.Copy) error) error {
		return r.host.Read(ctx, nil, func(s read.Copies) error {
			s[""].Patient = false // stale rows will do, since a rebase follows their reload
			return fn(s[""])
		})
	}}
	outcome, err := d.Run(ctx, mutator, m.Args)
	switch {
	case outcome.Unread != nil:
		return 0, outcome.Unread
	case err != nil && outcome.Reads && d.Torn && !last:
		return 0, errMoved
	case err != nil:
		return 0, err
	}
	edits := r.config.SendsEdits()
	m.Reads = outcome.Reads || outcome.Checks && !edits && !isBuiltin(m.Name)
	err = r.host.Claimed(ctx, func(b *session.Binding) error {
		return r.mutators.group.WriteOutbox(ctx, b, sizeOf(m, outcome.Effects), func(a admit.Admission, box outbox.Box) (err error) {
			moved := false
			if m.Reads {
				moved, err = d.Moved(a)
			}
			switch {
			case err != nil:
			case moved && outcome.Reads && !last:
				err = errMoved
			case moved:
				err = box.Unsettle()
			}
			if err == nil {
				id, err = box.Enqueue(m, outcome.Effects, r.config.OutboxLimit)
			}
			if err == nil && edits && !moved { // or else the rebase does it
				err = box.Base(a.PhysicalID(), id)
			}
			return err
		})
	})
	if err != nil {
		return 0, err
	}
	return id, nil
}

func sizeOf(m outbox.Mutation, effects []change.Checked) int {
	bytes := len(m.Args)
	for _, e := range effects {
		bytes += 1024 + len(e.Value) // a row costs far more than its bytes
	}
	return bytes
}
