package authority

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/authority/internal/view"
	"github.com/claimcache/claimcache/internal/wire"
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
	if p.asked, err = s.resolve(who, p.Queries); err != nil {
		return err
	}
	answer := func(tx *store.Tx) error { return p.answer(ctx, tx) }
	if err = s.db.Read(ctx, answer); errors.Is(err, errUnowned) {
		if err = s.db.Write(ctx, func(tx *store.Tx) error { return tx.Own(who.User, p.ClientGroupID) }); err == nil {
			err = s.db.Read(ctx, answer)
		}
	}
	if err == nil {
		p.out.send(w)
	}
	return err
}

func (p *pull) answer(ctx context.Context, tx *store.Tx) error {
	switch owns, err := tx.Owns(p.who.User, p.ClientGroupID); {
	case err != nil:
		return err
	case !owns:
		return errUnowned
	}
	head, err := tx.Head()
	if err != nil {
		return err
	}
	from, usable, err := p.start(tx)
	if err != nil {
		return err
	}
	wanted, err := p.guard(p.who, newReader(tx)).view(ctx, p.asked)
	if err != nil {
		return err
	}
	text := wanted.Text()
	to := cookie{
		label:  label{Era: from.Era, Version: head.Version, Group: tagOf(p.ClientGroupID)},
		sealed: sealed{Stamp: head.Stamp, User: tagOf(p.who.User), View: tagOf(text)},
		packed: from.packed,
	}
	if usable && from.sealed == to.sealed && from.Version == to.Version && from.Group == to.Group {
		return p.out.begin(p.Cookie, map[string]int64{}, nil)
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

	var confirmed int64
	if usable && from.Group == to.Group {
		confirmed = from.Version
	}
	if err := p.confirm(tx, p.cookies.write(to), confirmed); err != nil {
		return err
	}
	if usable {
		return view.Diff(tx, from.Version, held, wanted, p.out.change)
	}
	p.out.clear()
	return view.Whole(tx, wanted, p.out.change)
}

// start returns the request's cookie, and whether a patch can start from it.
func (p *pull) start(tx *store.Tx) (from cookie, usable bool, err error) {
	from, ours := p.cookies.read(p.Cookie)
	lineage := store.Undone
	if ours {
		if lineage, err = tx.Trace(from.commit()); err != nil {
			return from, false, err
		}
	}
	switch {
	case lineage != store.Undone:
		return from, lineage == store.Kept && from.User == tagOf(p.who.User), nil
	case from.Group == tagOf(p.ClientGroupID):
		return from, false, forgotten("the server has gone backwards since it gave out this cookie")
	case from.label != label{}:
		// A stock client that starts over keeps its old cookie, and ignores any lower one.
		from.Era++
	}
	return from, false, nil
}

func (p *pull) confirm(tx *store.Tx, cookie json.RawMessage, since int64) error {
	last, refusals, err := tx.Progress(p.ClientGroupID, since)
	if err != nil {
		return err
	}
	return p.out.begin(cookie, last, refusals)
}
