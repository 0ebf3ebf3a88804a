package authority

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"net/http"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/authority/internal/view"
	"github.com/claimcache/claimcache/internal/remote/wire"
)

var errUnowned = errors.New("the client group has no owner yet")

type pull struct {
	*Server
	wire.PullRequest
	who     Identity
	asked   []*asked
	out     response
	ends    []wire.End
	head    store.Commit
	wanted  *view.View
	unsaved store.Parts // what the new cookie needs the store to have
}

func (s *Server) servePull(w http.ResponseWriter, r *http.Request, who Identity) error {
	ctx, p := r.Context(), pull{Server: s, who: who}
	defer p.out.discard()
	if err := readJSON(w, r, wire.PullBytes, &p.PullRequest); err != nil {
		return err
	}
	if err := s.checkRequest("pull", p.PullVersion, p.SchemaVersion, p.ClientGroupID); err != nil {
		return err
	}
	if err := p.run(ctx); err != nil {
		return p.nameUnserved(ctx, err)
	}
	if err := p.tellListener(ctx, r.Header.Get(wire.ListenerHeader)); err != nil {
		return err
	}
	p.out.send(w)
	return nil
}

func (p *pull) run(ctx context.Context) error {
	base := p.lists.find(p.who.User, p.Base)
	if base == nil && p.Base != "" {
		return &failure{http.StatusOK, wire.Failure{Error: wire.ListNotFound, Detail: "send the whole list of queries"}}
	}
	listed, err := expand(p.Queries, base)
	if err != nil {
		return err
	}
	p.asked, err = p.resolve(ctx, p.who, listed)
	if err != nil {
		return err
	}
	if p.OnDemand && listed != nil {
		p.out.list = p.lists.replace(base, p.who.User, p.asked)
	}
	answer := func(tx *store.Tx) error { return p.answer(ctx, tx) }
	if err = p.db.Read(ctx, answer); errors.Is(err, errUnowned) {
		if err = p.db.Write(ctx, p.own); err == nil {
			err = p.db.Read(ctx, answer)
		}
	}
	if err != nil || len(p.unsaved) == 0 {
		return err
	}
	return p.db.Write(ctx, func(tx *store.Tx) error { return tx.SaveParts(p.unsaved, p.config.Clock.Now()) })
}

// nameUnserved tells a client that syncs on demand which queries have failed, so that it can go on
// without them. When all have, and for a passing reason, it had better keep their rows and wait.
func (p *pull) nameUnserved(ctx context.Context, err error) error {
	failed, ok := errors.AsType[*unserved](err)
	if !ok || !p.OnDemand || ctx.Err() != nil || len(failed.queries) == len(p.asked) && p.passing(err) {
		return err
	}
	reference := p.report(ctx, "the authority could not serve some of a client's queries", slog.Any("error", err))
	detail := "the server cannot answer this query now, and its log says why " + reference
	return &failure{http.StatusOK, wire.Failure{Error: wire.QueriesFailed, Detail: detail, Queries: failed.queries}}
}

func (p *pull) own(tx *store.Tx) error {
	ledger, err := tx.Ledger()
	if err == nil {
		_, err = ledger.Own(p.who.User, p.ClientGroupID)
	}
	return err
}

func (p *pull) answer(ctx context.Context, tx *store.Tx) error {
	from, now, usable, err := p.start(tx)
	if err != nil {
		return err
	}
	if err := p.checkSynced(ctx, tx); err != nil {
		return err
	}
	wanted, err := p.view(ctx, tx)
	if err != nil {
		return err
	}
	p.head, p.wanted = now.Head, wanted
	to := cookie{
		label:  label{Era: from.Era, Version: now.Head.Version, Group: tagOf(p.ClientGroupID)},
		sealed: sealed{Stamp: now.Head.Stamp, User: tagOf(p.who.User), View: viewTag(wanted)},
		packed: from.packed,
	}
	samePacking := usable && from.View == to.View && !p.stale(from)
	if samePacking && from.sealed == to.sealed && from.Version == to.Version && from.Group == to.Group && !wanted.AsksAgain() {
		return p.out.begin(p.Cookie, wire.Progress{}, nil)
	}
	if from.Version == to.Version {
		to.Step = from.Step + 1
	}
	held := wanted
	if !samePacking {
		var stored []string
		if usable && from.View != to.View {
			held, stored, err = from.unpack(tx, wanted)
			usable = err == nil
		}
		if err != nil && !errors.Is(err, view.ErrLost) {
			return err
		}
		to.packed = p.repack(wanted, from, stored)
	}

	switch next := p.cookies.write(to); {
	case !usable || from.Group != to.Group:
		err = p.confirm(tx, next, 0)
	case now.Advanced:
		err = p.confirm(tx, next, from.Version)
	default:
		err = p.out.begin(next, wire.Progress{}, p.ends)
	}
	if err != nil {
		return err
	}
	if usable {
		return view.Diff(tx, from.Version, held, wanted, p.out.change)
	}
	p.out.clear()
	return view.Whole(tx, wanted, p.out.change)
}

// stale reports whether the parts of a cookie's view should be saved again, before they are pruned.
func (p *pull) stale(c cookie) bool {
	at, hasParts := c.saved()
	return hasParts && p.config.Clock.Now().Sub(at) > p.config.History/2
}

// repack returns a view as the next cookie has it. The old cookie's stored parts need no saving.
func (p *pull) repack(v *view.View, old cookie, stored []string) []byte {
	packed, saved := p.cookies.pack(v), p.config.Clock.Now()
	p.unsaved = maps.Clone(packed.parts)
	if len(stored) > 0 && !p.stale(old) {
		saved, _ = old.saved()
		for _, id := range stored {
			delete(p.unsaved, id)
		}
	}
	return packed.bytes(saved)
}

// view returns the rows asked for, as far as the user may see them. It gives each window its end.
func (p *pull) view(ctx context.Context, tx *store.Tx) (*view.View, error) {
	v := view.New()
	if err := p.guard(p.who, newReader(tx)).restrict(ctx, v, p.asked); err != nil {
		return nil, err
	}
	for i, a := range p.asked {
		if a.selection != nil {
			v.Add(a.selection, a.again())
			continue
		}
		window, err := a.end(tx, v)
		if err != nil {
			return nil, err
		}
		v.Add(window, a.again())
		p.ends = append(p.ends, wire.End{Query: i, Through: window.Through})
	}
	return v, nil
}

// start returns the request's cookie, how that stands, and whether a patch can start from it.
func (p *pull) start(tx *store.Tx) (from cookie, now store.Standing, usable bool, err error) {
	from, ours := p.cookies.read(p.Cookie)
	now, err = tx.Standing(p.who.User, p.ClientGroupID, from.commit())
	switch {
	case err != nil:
	case !now.Owned:
		err = errUnowned
	case ours && now.Lineage != store.Undone:
		usable = now.Lineage == store.Kept && from.User == tagOf(p.who.User)
	case from.Group == tagOf(p.ClientGroupID):
		err = forgotten("the server has gone backwards since it gave out this cookie")
	case from.label != label{}:
		// A stock client that starts over keeps its old cookie, and ignores any lower one.
		from.Era++
	}
	return from, now, usable, err
}

func (p *pull) confirm(tx *store.Tx, cookie json.RawMessage, since int64) error {
	progress, err := tx.Progress(p.ClientGroupID, since)
	if err != nil {
		return err
	}
	return p.out.begin(cookie, progress, p.ends)
}
