package feed

import (
	"context"
	"errors"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// outboxState is what a look has of the outbox.
type outboxState struct {
	client   string // the name that the server knows it by; empty until there is an outbox
	accepted int64  // rises with each mutation that the app's API accepts
}

func readOutbox(a admit.Admission) (outboxState, error) {
	box, _, err := outbox.Of(a, a.PhysicalID(), a.Now())
	return outboxState{client: box.Client, accepted: box.Accepted}, err
}

// eachAcceptedRow calls fn for each row that an accepted mutation wrote.
func eachAcceptedRow(a admit.Admission, fn func(table, key string) error) error {
	box, _, err := outbox.Of(a, a.PhysicalID(), a.Now())
	if err != nil {
		return err
	}
	return box.EachAccepted(fn)
}

// createOutbox gives the client its name.
func createOutbox(ctx context.Context, b *session.Binding) error {
	return b.WriteOutbox(ctx, true, func(admit.Admission, outbox.Box) error { return nil })
}

// forgetClient tells the outbox that the server no longer knows the client of a step.
func forgetClient(ctx context.Context, b *session.Binding, began outboxState, cause error) error {
	return b.WriteOutbox(ctx, true, func(_ admit.Admission, box outbox.Box) error {
		return box.Forget(began.client, retry.Reason(cause))
	})
}

// A proof collects what one step shows about mutations.
type proof struct {
	outbox   outboxState // when the step began
	earlier  int64       // the most that an earlier step has fetched
	findings outbox.Findings
}

// fetched returns the outbox's count of accepted mutations if the step has asked the server for
// everything since then, or else 0.
func (p *proof) fetched() int64 { return p.findings.Fetched }

// preparePull names the client, and says whether the pull may be the proof of an accepted mutation.
func (p *proof) preparePull(ctx context.Context, b *session.Binding, req *source.Request) error {
	req.Client = p.outbox.client
	if req.Wait || p.outbox.accepted <= max(p.earlier, p.fetched()) {
		return nil
	}
	return b.Read(ctx, func(a admit.Admission) error {
		view, err := store.ReadView(a)
		req.Confirm, req.Accepted = view.Overlaid(), p.outbox.accepted
		return err
	})
}

func (p *proof) prepareLoad(req *source.LoadRequest) { req.Client = p.outbox.client }

// notePull adds what a pull has returned.
func (p *proof) notePull(req source.Request, result source.Result) {
	f := &p.findings
	f.Client, f.Applied = req.Client, max(f.Applied, result.Applied)
	for _, r := range result.Refused {
		if f.Refused == nil {
			f.Refused = map[int64]string{}
		}
		f.Refused[r.Number] = retry.Reason(errors.New(r.Reason))
	}
	if !req.Wait && !req.Lagging && !result.Early && !result.Unproven {
		p.noteFetch()
	}
	f.Fetched = max(f.Fetched, min(result.Proven, p.outbox.accepted))
}

// noteFetch adds that the rows have all that the server had when the step began.
func (p *proof) noteFetch() { p.findings.Fetched = p.outbox.accepted }

// noteMatches adds the last mutation whose own change w is about to commit. match is nil if no
// mutation awaits its change.
func (p *proof) noteMatches(ctx context.Context, w *writer, match func(source.Change) int64) error {
	if match == nil {
		return nil
	}
	return w.eachChange(ctx, func(c source.Change) { p.findings.Matched = max(p.findings.Matched, match(c)) })
}

// confirm retires the mutations that the rows being committed reflect.
func (p *proof) confirm(g store.Writer) error {
	if !g.Pending && p.findings.Applied == 0 {
		return nil
	}
	a := g.Admission()
	box, found, err := outbox.Of(a, a.PhysicalID(), a.Now())
	if !found {
		return err
	}
	return box.Confirm(a.PhysicalID(), p.findings)
}
