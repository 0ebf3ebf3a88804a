package feed

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

var (
	errDeposed    = errors.New("another run leads")
	errDistrusted = fmt.Errorf("the generation is distrusted: %w", source.ErrIncompatible)
)

// A look is what the file said at one moment. It does not change once it has been taken.
type look struct {
	store.State
	now     time.Time
	tokens  store.Tokens
	outbox  outboxState
	catalog *demand.Catalog
	awaited map[demand.Key]bool // the subsets that an accepted mutation needs; see findAwaited
}

// demands reports whether anything needs a subset.
func (at look) demands(s demand.Subset) bool { return s.Demands > 0 || at.awaited[s.Key] }

// heldUntil returns how long the source's commits are held back, because they keep overtaking a
// rebase that reads are waiting for. It is the zero time if they are not.
func (at look) heldUntil() time.Time {
	if at.OvertakenAt.Within(store.HoldFor, at.now) {
		return at.OvertakenAt.Add(store.HoldFor)
	}
	return time.Time{}
}

// takeLook fails if b no longer leads a generation that can be trusted.
func takeLook(ctx context.Context, b *session.Binding, info source.Info) (at look, err error) {
	err = b.Read(ctx, func(a admit.Admission) (err error) {
		at, err = readLook(a, b, info)
		return err
	})
	if err == nil && at.Evidence == generation.Incompatible {
		err = errDistrusted
	}
	return at, err
}

func readLook(a admit.Admission, b *session.Binding, info source.Info) (at look, err error) {
	at.now, at.catalog = a.Now(), &demand.Catalog{}
	at.State, err = store.ReadState(a)
	if err != nil {
		return at, err
	}
	if at.Leader != a.ClaimID() {
		return at, errDeposed
	}
	at.outbox, err = readOutbox(a, info)
	if err != nil {
		return at, err
	}
	at.tokens, err = store.ReadTokens(a)
	if err != nil || at.Evidence == generation.Complete {
		return at, err
	}
	view, err := store.ReadView(a)
	if err != nil {
		return at, err
	}
	at.catalog, err = b.Subsets.Read(view)
	if err != nil || !info.Refetch || !view.Rows.Overlaid() {
		return at, err
	}
	at.awaited, err = findAwaited(view, at.catalog, at.Failure)
	return at, err
}

// findAwaited returns each invalidated subset that holds a row of an accepted mutation, with its
// effect or without. They count as demanded. With no stream to bring those rows, confirming the
// mutation before such a subset is loaded would take the write out of sight.
func findAwaited(view store.View, catalog *demand.Catalog, sourceFailure string) (map[demand.Key]bool, error) {
	awaited := map[demand.Key]bool{}
	await := func(table string, row *match.Row) {
		for s := range catalog.Holding(table, row) {
			// A subset that fails while the source works must not hold up the outbox for ever.
			hopeless := s.Failed == s.Asked && s.Failure != sourceFailure
			if s.Wanted() && !hopeless {
				awaited[s.Key] = true
			}
		}
	}
	return awaited, eachAcceptedRow(view.Admission(), func(table, key string) error {
		for _, v := range []store.View{view, view.Confirmed()} {
			value, err := v.Rows.Get(table, key)
			if err != nil {
				return err
			}
			if value != nil {
				await(table, &match.Row{Key: key, Value: value})
			}
		}
		return nil
	})
}
