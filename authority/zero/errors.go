package zero

import (
	"context"
	"errors"
	"fmt"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/internal/duplex"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
)

// errGone says that there is nobody to tell, or that a plain close says enough.
var errGone = errors.New("the socket is closed")

// A refusal is an error that the client is told before its socket closes.
type refusal struct{ body zerowire.Error }

func (r *refusal) Error() string { return r.body.Message }

func refuse(kind zerowire.Kind, format string, args ...any) *refusal {
	return &refusal{zerowire.Error{Kind: kind, Origin: zerowire.FromCache, Message: fmt.Sprintf(format, args...)}}
}

// explain returns the refusal that has the client do the right thing about err, or errGone if it need only reconnect.
func (h *handler) explain(ctx context.Context, err error) error {
	_, told := errors.AsType[*refusal](err)
	switch {
	case told:
		return err
	case errors.Is(err, errGone), errors.Is(err, authority.ErrClosed), ctx.Err() != nil:
		return errGone
	case errors.Is(err, duplex.ErrCredentials), errors.Is(err, duplex.ErrOtherUser):
		return refuse(zerowire.Unauthorized, "%v", err)
	case errors.Is(err, duplex.ErrUnknownGroup):
		return refuse(zerowire.ClientNotFound, "%v", err)
	case errors.Is(err, duplex.ErrCookie):
		return refuse(zerowire.InvalidBaseCookie, "%v", err)
	case errors.Is(err, duplex.ErrNoSchema), errors.Is(err, duplex.ErrOtherSchema):
		return refuse(zerowire.InvalidConnectionRequest, "%v", err)
	case errors.Is(err, duplex.ErrSchemaLost): // after ClientNotFound the stock client would drop its pending mutations
		return refuse(zerowire.ServerOverloaded, "%v", err)
	case errors.Is(err, duplex.ErrGap):
		r := refuse(zerowire.PushFailed, "%v", err)
		r.body.Origin, r.body.Reason, r.body.Mutations = zerowire.FromApp, zerowire.OutOfOrder, []zerowire.MutationID{}
		return r
	}
	// After Internal the stock client would stop for good, and refuse its app's writes.
	return refuse(zerowire.ServerOverloaded, "%s", h.server.Explain(ctx, err))
}
