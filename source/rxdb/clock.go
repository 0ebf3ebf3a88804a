package rxdb

import (
	"context"
	"time"

	"github.com/claimcache/claimcache/source"
)

// A checkpoint is a time on the server's clock. If that clock steps back, new writes get places
// behind the checkpoint, where no pull from it finds them. The Date of each response tells
// which times the server can have given since the one before, and those are pulled too.
//
// A proxy whose Date is simply late looks the same. Only that span of time is pulled, and not
// everything after it, so on a quiet collection such a proxy costs one small request.

const (
	// clockSlack is how many milliseconds a document's time may be ahead of a Date from the same
	// clock, which has only whole seconds.
	clockSlack = 2000
	// firstSpanPage is the size of the first page of a span. Its last page may go past its end.
	firstSpanPage = 8
)

// A reading is what one response has shown of the server's clock. It is zero if there was no Date.
type reading struct {
	Date  float64   `json:"date"`  // in milliseconds, as a checkpoint's time is
	Asked time.Time `json:"asked"` // by this machine's clock

	answered time.Time
}

// lowestSince returns the lowest time that the server can have given to a write since an earlier
// reading. If nothing tells how long ago that was, it reports false.
func (r reading) lowestSince(earlier reading) (lowest float64, known bool) {
	// The wall clock may have stepped back with the server's, and the monotonic one stops during sleep.
	elapsed := max(r.answered.Sub(earlier.Asked), r.answered.Round(0).Sub(earlier.Asked))
	if earlier.Date == 0 || elapsed < 0 {
		return r.Date, false
	}
	return min(earlier.Date, r.Date-float64(elapsed.Milliseconds())), true
}

// A span is the times that the server may have given to writes which a pull has passed over.
type span struct {
	from float64
	last reading // it ends here, and is empty if this is zero
}

func (s span) empty() bool { return s.last.Date == 0 }

// note takes the reading of a page that was asked for at t's checkpoint. While the span is not
// empty t keeps its older reading, so that a load which goes on from t finds the span again.
func (s *span) note(t *token, r reading) {
	if r.Date == 0 {
		return
	}
	lowest, known := r.lowestSince(t.Read)
	if s.empty() && t.LWT <= lowest+clockSlack {
		t.Read = r
		return
	}
	if !known {
		lowest = 0
	}
	if s.empty() || lowest < s.from {
		s.from = lowest
	}
	s.last = r
}

// pullSpan writes the documents of a span that lie before a checkpoint.
func (c *conn) pullSpan(ctx context.Context, s span, end checkpoint, w source.Writer) error {
	at := checkpoint{LWT: max(s.from-writeSpan, 0)}
	for size := firstSpanPage; ; size *= 4 {
		size = min(size, c.server.PageSize)
		p, err := c.page(ctx, at, size, w)
		if p.end.LWT > end.LWT {
			c.streamed = max(c.streamed, p.end.LWT) // an event up to there could take a row back in time
		}
		if err != nil || p.documents == 0 || p.end == end || p.end.LWT > min(s.last.Date+clockSlack, end.LWT) {
			return err
		}
		at = p.end
	}
}

// stepBack pulls after an event has shown that the server's clock is behind the checkpoint. That is
// the only sign if a proxy dates the responses by a clock of its own.
func (c *conn) stepBack(ctx context.Context, t token, e event, w source.Writer) (token, error) {
	switch {
	case t.Behind != nil && t.Behind.LWT <= e.end.LWT:
	case c.lookedBack:
		t.Behind = new(e.start())
	default:
		// Changes may have been missed between the start of the last whole pull and the stream's opening.
		c.lookedBack = true
		t.Behind = &checkpoint{LWT: max(e.end.LWT-2*float64(c.server.Reconcile.Milliseconds()), 0)}
	}
	t, err := c.catchUp(ctx, t, w)
	if t.Behind != nil {
		t.Behind = new(e.start())
	}
	return t, err
}
