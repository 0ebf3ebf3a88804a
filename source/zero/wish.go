package zero

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/claimcache/claimcache/internal/remote/zerowire"
)

// markerName is the name and the hash of a query that no API server has. See [socket.catchUp].
const markerName = "claimcache.marker"

func marker() zerowire.QueryOp {
	return zerowire.QueryOp{Op: zerowire.OpPut, Hash: markerName, Name: markerName, Args: json.RawMessage("[]"), TTL: new(0.0)}
}

// change sends a patch of the desired queries, which may be empty.
func (s *socket) change(ctx context.Context, patch ...zerowire.QueryOp) error {
	return send(ctx, s, zerowire.NameChange, zerowire.Change{Patch: append([]zerowire.QueryOp{}, patch...)})
}

// roundTrip returns once the server has answered a ping. It takes a socket's messages in order.
func (s *socket) roundTrip(ctx context.Context) error {
	number, err := s.ping(ctx)
	if err != nil {
		return err
	}
	return s.await(ctx, answerWithin, func() bool { return s.pongs >= number })
}

// catchUp returns once the server has sent what changed since the socket's cookie.
//
// zero-cache's first poke may be only its receipt for the wishes. Another follows if anything has
// changed, and none if nothing has. So this asks for a query that is bound to be refused: the poke
// that says so comes with those changes or after them.
func (s *socket) catchUp(ctx context.Context) error {
	if err := s.obtain(ctx, nil, hydrateWithin, func() bool { return true }); err != nil {
		return err
	}
	var done, asked bool
	s.update(func() {
		done, asked = s.caughtUp, s.desired[markerName]
		s.desired[markerName] = !done
	})
	if done {
		return nil
	}
	if !asked {
		if err := s.change(ctx, marker()); err != nil {
			return err
		}
	}
	err := s.obtain(ctx, nil, hydrateWithin, func() bool {
		_, refused := s.refused[markerName]
		done = s.caughtUp
		return done || refused
	})
	if err != nil || done {
		return err
	}
	// Another server may send no poke for a refusal. It has finished once it takes the next patch.
	if err := s.change(ctx); err != nil {
		return err
	}
	if err := s.roundTrip(ctx); err != nil {
		return err
	}
	s.update(func() { s.caughtUp = s.poked })
	return nil
}

// keepOnly gives up every query that is not wanted, and reports whether there was one.
func (s *socket) keepOnly(ctx context.Context, want wishes) (dropped bool, err error) {
	var patch []zerowire.QueryOp
	s.update(func() {
		for _, hash := range slices.Sorted(maps.Keys(s.desired)) {
			if _, wanted := want[hash]; !wanted && hash != markerName {
				patch = append(patch, zerowire.QueryOp{Op: zerowire.OpDel, Hash: hash})
				delete(s.desired, hash)
			}
		}
		maps.DeleteFunc(s.refused, func(hash string, _ zerowire.QueryError) bool {
			_, wanted := want[hash]
			return !wanted && hash != markerName
		})
	})
	if patch == nil {
		return false, nil
	}
	return true, s.change(ctx, patch...)
}

// obtain returns once each wanted query is got and done holds, which it calls under the lock. It
// asks for those that the server does not follow, and fails for one that it has refused.
func (s *socket) obtain(ctx context.Context, want wishes, patience time.Duration, done func() bool) error {
	for {
		var patch []zerowire.QueryOp
		var refusal error
		err := s.await(ctx, patience, func() bool {
			s.showProgress()
			patch, refusal = s.review(want)
			return patch != nil || refusal != nil || s.whole(want) && done()
		})
		if patch != nil {
			err = s.change(ctx, patch...)
		}
		switch {
		case err != nil:
			return err
		case patch == nil:
			return refusal
		}
	}
}

// showProgress keeps a long poke from looking like a stall. The caller has the lock.
func (s *socket) showProgress() {
	if s.meter != nil {
		s.meter.Waiting(s.arrived)
	}
}

// review returns a wanted query's refusal, or else the puts to send. It forgets the refusal and
// notes the puts, so the caller must act on them. The caller has the lock.
func (s *socket) review(want wishes) (patch []zerowire.QueryOp, refusal error) {
	for hash, e := range s.refused {
		if put, wanted := want[hash]; wanted {
			delete(s.refused, hash)
			delete(s.desired, hash)
			return nil, newQueryError(put, e, s.fetch)
		}
	}
	for hash, put := range want {
		if !s.desired[hash] {
			s.desired[hash], patch = true, append(patch, put)
		}
	}
	return patch, nil
}
