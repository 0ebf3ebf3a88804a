package run

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/claim"
	"github.com/claimcache/claimcache/internal/engine/draft"
	"github.com/claimcache/claimcache/internal/engine/feed"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/generation"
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

func (r *Run) startWriting() {
	if !r.config.Feed.Sends() {
		return
	}
	for _, m := range append(mutate.Builtins(), r.config.Mutators...) {
		r.mutators.byName.Store(m.Name(), m)
	}
	r.mutators.group = session.NewGroup()
	r.working.Go(func() { feed.Send(r.life, r.session, r.config.Feed, r.rebaseFrom) })
	r.working.Go(r.keepRebased)
}

func encode(call mutate.Call) (m outbox.Mutation, err error) {
	if call.Mutator == nil || call.Mutator.Name() == "" {
		return m, errors.New("a mutation needs a mutator with a name")
	}
	m.Name = call.Mutator.Name()
	if err = generation.CheckName(m.Name); err == nil {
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
func (r *Run) Mutate(ctx context.Context, call mutate.Call) (id int64, err error) {
	if !r.config.Feed.Sends() {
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

func (r *Run) tryMutate(ctx context.Context, mutator mutate.Mutator, m outbox.Mutation, last bool) (id int64, err error) {
	d := &draft.Draft{Read: func(ctx context.Context, fn func(*read.Snapshot) error) error {
		return r.Read(ctx, nil, func(s read.Snapshots) error {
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
	edits := r.config.Feed.SendsEdits()
	m.Reads = outcome.Reads || outcome.Checks && !edits && !isBuiltin(m.Name)
	err = r.claimed(ctx, func(b *session.Binding) error {
		return r.mutators.group.WriteOutbox(ctx, b, sizeOf(m, outcome.Effects), func(a claim.Admission, box outbox.Box) (err error) {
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

func sizeOf(m outbox.Mutation, effects []generation.Checked) int {
	bytes := len(m.Args)
	for _, e := range effects {
		bytes += 1024 + len(e.Value) // a row costs far more than its bytes
	}
	return bytes
}

// claimed runs fn under a live claim, which it waits for if the run is recovering.
func (r *Run) claimed(ctx context.Context, fn func(*session.Binding) error) error {
	rd, _ := r.NewReader(nil, nil) // it fails only over other collections
	rd.register()
	defer rd.Close()
	for {
		if err := r.Err(); err != nil {
			return err
		}
		err := fn(r.session.Binding())
		if errors.Is(err, generation.ErrRevoked) || errors.Is(err, claim.ErrExpired) {
			r.noticed(err)
		}
		if !errors.Is(err, claim.ErrExpired) {
			return err
		}
		if err := rd.Wait(ctx); err != nil {
			return r.notReady(r.obstacle(), err)
		}
	}
}

// A RefusedError says that a mutation has been rolled back.
type RefusedError struct {
	ID       int64
	Reason   string
	Doubtful bool
}

func (e *RefusedError) Error() string {
	if e.Doubtful {
		return fmt.Sprintf("mutation %d may or may not have been applied; discard it or send it again: %s", e.ID, e.Reason)
	}
	return fmt.Sprintf("mutation %d was refused: %s", e.ID, e.Reason)
}

// WaitConfirmed returns once the rows that the run reads reflect a mutation.
func (r *Run) WaitConfirmed(ctx context.Context, id int64) error {
	var sendErr error
	explain := func(cause, ended error) error {
		if sendErr != nil && ended != nil {
			cause = sendErr
		}
		return unmet(fmt.Sprintf("mutation %d is not confirmed", id), cause, ended)
	}
	req := &request{}
	return r.until(ctx, explain, func(b *session.Binding) (bool, error) {
		var seen, gone bool
		fate := outbox.ErrNoMutation
		err := b.ReadOutbox(ctx, func(a claim.Admission, box outbox.Box) (err error) {
			sendErr = r.sendFailure(box)
			seen, gone, fate, err = fateOf(a, box, id)
			return err
		})
		switch {
		case err != nil:
			return false, err
		case fate != nil:
			return false, fate
		case gone && !seen: // it was confirmed in a generation that the run has since left
			return r.answered(ctx, b, req)
		}
		return seen, nil
	})
}

func fateOf(a claim.Admission, box outbox.Box, id int64) (seen, gone bool, fate, err error) {
	m, _, err := outbox.Get(a.Tx(), id, a.Now())
	if gone = errors.Is(err, outbox.ErrNoMutation); err != nil && !gone {
		return false, false, nil, err
	}
	through, err := box.Seen(a.PhysicalID())
	if err != nil {
		return false, false, nil, err
	}
	issued, err := box.Issued(id)
	switch {
	case gone && !issued, !gone && (m.Outbox != box.ID || m.Void || m.State == outbox.Discarded):
		fate = outbox.ErrNoMutation
	case m.State == outbox.Refused, m.State == outbox.Doubtful:
		fate = &RefusedError{ID: id, Reason: m.Reason, Doubtful: m.State == outbox.Doubtful}
	}
	return id <= through, gone, fate, err
}

func (r *Run) sendFailure(box outbox.Box) error {
	switch own := r.progress.SendFailure.Load(); {
	case box.Failure == "":
		return nil
	case own != nil && feed.Reason(own.Err) == box.Failure:
		return own.Err
	}
	return errors.New(box.Failure)
}
