package feed

import (
	"cmp"
	"context"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// outboxState is what a look has of the outbox. It is zero until there is one.
type outboxState struct {
	name     string
	client   string // that a pull asks about: the whole group, or the one client that is being sent
	accepted int64  // rises with each request for a fetch
}

func readOutbox(a admit.Admission, info source.Info) (outboxState, error) {
	box, _, err := outbox.Of(a, a.PhysicalID(), a.Now())
	if info.Groups {
		box.Sending = ""
	}
	return outboxState{name: box.Name, client: cmp.Or(box.Sending, box.Name), accepted: box.Accepted}, err
}

func anyAccepted(a admit.Admission) (bool, error) {
	box, _, err := outbox.Of(a, a.PhysicalID(), a.Now())
	if err != nil {
		return false, err
	}
	counts, err := box.Counts()
	return counts.Accepted > 0, err
}

// eachAcceptedRow calls fn for each row that an accepted mutation wrote.
func eachAcceptedRow(a admit.Admission, fn func(table, key string) error) error {
	box, _, err := outbox.Of(a, a.PhysicalID(), a.Now())
	if err != nil {
		return err
	}
	return box.EachAccepted(fn)
}

// forgetClient tells the outbox that the server no longer knows the client of a step.
func forgetClient(ctx context.Context, b *session.Binding, began outboxState, cause error) error {
	return b.WriteOutbox(ctx, true, func(_ admit.Admission, box outbox.Box) error {
		return box.Forget(began.name, retry.Reason(cause))
	})
}

// A witness collects what one step shows about mutations.
type witness struct {
	outbox   outboxState // when the step began
	earlier  int64       // the most that an earlier step has fetched
	findings outbox.Findings
}

// fetched returns the outbox's count of accepted mutations if the step has asked the server for
// everything since then, or else 0.
func (n *witness) fetched() int64 { return n.findings.Fetched }

// preparePull names the client, and says whether the pull may be the proof of an accepted mutation.
func (n *witness) preparePull(ctx context.Context, b *session.Binding, req *source.Request) error {
	req.Client = n.outbox.client
	if req.Token == nil && n.outbox.name != "" {
		err := b.Read(ctx, func(a admit.Admission) (err error) {
			req.Awaiting, err = anyAccepted(a)
			return err
		})
		if err != nil {
			return err
		}
	}
	if req.Wait || n.outbox.accepted <= max(n.earlier, n.fetched()) {
		return nil
	}
	return b.Read(ctx, func(a admit.Admission) error {
		view, err := store.ReadView(a)
		req.Confirm, req.Accepted = view.Rows.Overlaid(), n.outbox.accepted
		return err
	})
}

func (n *witness) prepareLoad(req *source.LoadRequest) { req.Client = n.outbox.client }

// noteLoad adds what a load has returned.
func (n *witness) noteLoad(result source.Result) {
	n.findings.Restarted = n.findings.Restarted || result.Restarted
}

// notePull adds what a pull has returned.
func (n *witness) notePull(req source.Request, result source.Result) {
	f := &n.findings
	f.Restarted = f.Restarted || result.Restarted
	if result.Applied != 0 {
		f.Applied = highest(f.Applied, map[string]int64{req.Client: result.Applied})
	}
	f.Applied, f.Unexplained = highest(f.Applied, result.Clients), highest(f.Unexplained, result.Unexplained)
	f.Name, f.Refused = n.outbox.name, append(f.Refused, outbox.OfClient(req.Client, result.Refused)...)
	if !req.Wait && !req.Lagging && !result.Early && !result.Unproven {
		n.noteFetch()
	}
	f.Fetched = max(f.Fetched, min(result.Proven, n.outbox.accepted))
}

// highest adds numbers by client to all, and keeps the higher of two.
func highest(all, more map[string]int64) map[string]int64 {
	for client, number := range more {
		if all == nil {
			all = map[string]int64{}
		}
		all[client] = max(all[client], number)
	}
	return all
}

// noteFetch adds that the rows have all that the server had when the step began.
func (n *witness) noteFetch() { n.findings.Fetched = n.outbox.accepted }

// noteMatches adds the last mutation whose own change w is about to commit. match is nil if no
// mutation awaits its change.
func (n *witness) noteMatches(ctx context.Context, w *writer, match func(source.Change) int64) error {
	if match == nil {
		return nil
	}
	return w.eachChange(ctx, func(c source.Change) { n.findings.Matched = max(n.findings.Matched, match(c)) })
}
