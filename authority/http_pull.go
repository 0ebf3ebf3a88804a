package authority

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/remote/wire"
)

// An httpPull is a pull of the push/pull protocol.
type httpPull struct {
	pull
	wire.PullRequest
	response response
}

func (s *Server) servePull(w http.ResponseWriter, r *http.Request, who Identity) error {
	ctx, p := r.Context(), httpPull{pull: pull{Server: s, who: who}}
	defer p.response.discard()
	if err := readJSON(w, r, wire.PullBytes, &p.PullRequest); err != nil {
		return err
	}
	if err := s.checkRequest("pull", p.PullVersion, p.SchemaVersion, p.ClientGroupID); err != nil {
		return err
	}
	p.group, p.cookie, p.out = p.ClientGroupID, p.Cookie, &p.response
	if err := p.run(ctx); err != nil {
		return p.nameUnserved(ctx, err)
	}
	if err := p.tellListener(ctx, r.Header.Get(wire.ListenerHeader)); err != nil {
		return err
	}
	p.response.send(w)
	return nil
}

func (p *httpPull) run(ctx context.Context) error {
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
		p.response.list = p.lists.replace(base, p.who.User, p.asked)
	}
	answer := func(tx *store.Tx) error { return p.answer(ctx, tx) }
	if err = p.db.Read(ctx, answer); errors.Is(err, errUnowned) {
		if err = p.db.Write(ctx, func(tx *store.Tx) error { return own(tx, p.who.User, p.group) }); err == nil {
			err = p.db.Read(ctx, answer)
		}
	}
	if err != nil {
		return err
	}
	return p.saveParts(ctx)
}

// nameUnserved tells a client that syncs on demand which queries have failed, so that it can go on
// without them. When all have, and for a passing reason, it had better keep their rows and wait.
func (p *httpPull) nameUnserved(ctx context.Context, err error) error {
	failed, ok := errors.AsType[*unserved](err)
	if !ok || !p.OnDemand || ctx.Err() != nil || len(failed.queries) == len(p.asked) && p.passing(err) {
		return err
	}
	reference := p.report(ctx, "the authority could not serve some of a client's queries", slog.Any("error", err))
	detail := "the server cannot answer this query now, and its log says why " + reference
	return &failure{http.StatusOK, wire.Failure{Error: wire.QueriesFailed, Detail: detail, Queries: failed.queries}}
}
