package authority

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/authority/internal/view"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/query"
)

var errUnowned = errors.New("the client group has no owner yet")

type pull struct {
	*Server
	wire.PullRequest
	who   Identity
	asked []query.Query
	out   response
}

func (s *Server) servePull(w http.ResponseWriter, r *http.Request, who Identity) (err error) {
	ctx, p := r.Context(), pull{Server: s, who: who}
	defer p.out.discard()
	if err := readJSON(w, r, wire.PullBytes, &p.PullRequest); err != nil {
		return err
	}
	if err := s.checkRequest("pull", p.PullVersion, p.SchemaVersion, p.ClientGroupID); err != nil {
		return err
	}
	p.asked, err = s.resolve(ctx, who, p.Queries)
	if err != nil {
		return err
	}
	answer := func(tx *store.Tx) error { return p.answer(ctx, tx) }
	if err = s.db.Read(ctx, answer); errors.Is(err, errUnowned) {
		if err = s.db.Write(ctx, p.own); err == nil {
			err = s.db.Read(ctx, answer)
		}
	}
	if err == nil {
		p.out.send(w)
	}
	return err
}

func (p *pull) own(tx *store.Tx) error {
	_, err := tx.Own(p.who.User, p.ClientGroupID)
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
	wanted, err := p.guard(p.who, newReader(tx)).view(ctx, p.asked)
	if err != nil {
		return err
	}
	text := wanted.Text()
	to := cookie{
		label:  label{Era: from.Era, Version: now.Head.Version, Group: tagOf(p.ClientGroupID)},
		sealed: sealed{Stamp: now.Head.Stamp, User: tagOf(p.who.User), View: tagOf(text)},
		packed: from.packed,
	}
	if usable && from.sealed == to.sealed && from.Version == to.Version && from.Group == to.Group {
		return p.out.begin(p.Cookie, wire.Progress{})
	}
	if from.Version == to.Version {
		to.Step = from.Step + 1
	}
	held := wanted
	if from.View != to.View {
		to.packed = p.cookies.pack(text)
		if usable {
			held, usable = from.unpack()
		}
	}

	switch next := p.cookies.write(to); {
	case !usable || from.Group != to.Group:
		err = p.confirm(tx, next, 0)
	case now.Advanced:
		err = p.confirm(tx, next, from.Version)
	default:
		err = p.out.begin(next, wire.Progress{})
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
	return p.out.begin(cookie, progress)
}
