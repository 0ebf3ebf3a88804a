package poll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/source"
)

// A pass brings the copy up to date once, in as many pulls as failures make it take.
//
//  1. It looks through the pages, and writes their rows. It sets a checkpoint after each.
//  2. Pages are no snapshot, so it looks again before it relies on having missed no row: to
//     delete one, to move the bookmark, to confirm a write, or for WaitFresh. It also does if the look
//     itself shows that rows have slid. The rows of all looks count.
//  3. If the list does not stand still, it keeps the rows that it missed and leaves the
//     bookmark where it was, for a later pass to decide.
type pass struct {
	progress
	conn      *urlConn
	w         source.Writer
	last      token
	whole     bool // or else it asks only for changes
	firstLoad bool
	confirm   bool // a write waits for this pass to confirm it
	fresh     bool // WaitFresh waits for it
	cacheable bool // a cache on the way may answer

	known      map[uint64]page // the pages for which a 304 will do, by the hash of their position
	looks      int             // how many have ended
	firstPoint string          // the point of the first of them
	replaced   bool            // Replace has been called
	mixed      bool            // rows have been written that the latest look may not have
	unchecked  bool            // rows have been written since the latest page ended
	zero       zeroCheck

	checkpoint []byte            // the latest, or nil
	spent      *source.HTTPError // set if the latest response said that no requests remain
	failures   int               // of the page that is next, in a row
	restarted  bool              // a look has been given up halfway
	aged       bool              // it goes on from a checkpoint that has lain in the file for long
}

// A progress is the part of a pass that a checkpoint stores.
type progress struct {
	Look  look      `json:"look"`
	Seen  sighting  `json:"seen,omitzero"` // the latest look that has ended, in this pass or the one before
	Peak  peak      `json:"peak,omitzero"`
	Array bool      `json:"array,omitempty"`
	Began time.Time `json:"began"`
	Saved time.Time `json:"saved"`
	// Complete says that a new process can go on from this checkpoint.
	Complete bool `json:"complete,omitempty"`
}

const (
	// maxLooks is the most looks in one pass.
	maxLooks = 3
	// enoughDoubts is the number of passes after which, although the list has never stood still,
	// a row cannot have slid out of sight in every one of their looks.
	enoughDoubts = 3
)

// first returns the request for the first page.
func (p *pass) first() address {
	first := p.conn.pager.first
	if p.whole {
		return first
	}
	since := stringValue(p.last.Since)
	if p.last.Peak.Number {
		since = gjson.Parse(p.last.Since)
	}
	return first.with(p.conn.source.Incremental.Param, since)
}

// newLook starts from the first page.
func (p *pass) newLook() {
	p.Look = look{}
	if !p.whole {
		p.Look.Keys = hashOf(p.last.Since) // looks from different points are never the same
	}
}

// restart gives up what the pass remembers of the pages, and starts from the first.
func (p *pass) restart() {
	p.known, p.mixed, p.failures, p.zero = nil, true, 0, zeroCheck{}
	if p.firstLoad { // Replace then drops the rows so far, which may be old
		p.replaced, p.aged, p.looks = false, false, 0
	}
	p.newLook()
}

func (p *pass) write(ctx context.Context, c source.Change) error {
	if err := p.replace(ctx); err != nil {
		return err
	}
	p.unchecked = true
	return p.w.Write(ctx, c)
}

// replace begins the listing of a whole pass. It is put off until a row comes, so that a pass of
// nothing but 304s need not touch the stored rows.
func (p *pass) replace(ctx context.Context) error {
	if !p.whole || p.replaced {
		return nil
	}
	p.replaced = true
	return p.w.Replace(ctx)
}

func (p *pass) run(ctx context.Context) (outcome, error) {
	for {
		if err := p.walk(ctx); err != nil {
			return outcome{}, err
		}
		if err := p.checkPageZero(ctx); err != nil {
			return outcome{}, err
		}
		result, done, err := p.conclude(ctx)
		if err != nil {
			p.looks = 0
			p.restart()
		}
		if done || err != nil {
			return result, err
		}
		p.newLook()
		if err := p.save(ctx); err != nil {
			return outcome{}, err
		}
	}
}

// walk takes the look to the end of the list.
func (p *pass) walk(ctx context.Context) error {
	for !p.Look.ended {
		number := p.Look.Pages + 1
		err := p.fetchPage(ctx)
		if err != nil && !p.recovers(err) {
			if number > 1 {
				err = fmt.Errorf("page %d: %w", number, err)
			}
			return err
		}
		p.unchecked, p.failures = false, 0
		if p.Look.ended {
			break
		}
		if err := p.save(ctx); err != nil {
			return err
		}
	}
	return nil
}

// recovers reports whether the pass has started over because of a page's failure. Otherwise
// the engine waits, and the next pull asks for the same page.
func (p *pass) recovers(err error) bool {
	p.mixed = p.mixed || p.unchecked
	if p.leaveWait(err) {
		return false
	}
	p.failures++
	var status int
	if answer, answered := errors.AsType[*source.HTTPError](err); answered {
		status = answer.Status
	}
	switch {
	case status == http.StatusGone && !p.whole && p.Look.Pages == 0:
		// The server no longer has the changes since then.
		p.whole, p.last.bookmark, p.Peak = true, bookmark{}, peak{}
	case !errors.Is(err, errFalseValidator) && (p.Look.Pages == 0 || !p.lostPlace(err, status)):
		return false
	case p.restarted:
		p.restarted = false // the next pull may start over again
		return false
	default:
		p.restarted = true
	}
	p.restart()
	return true
}

// lostPlace reports whether a failure suggests that the position asked for no longer exists, as
// when a cursor has expired or the list has shrunk.
func (p *pass) lostPlace(err error, status int) bool {
	const brief, long = 5, 100 // with backoff, these failures take some seconds and over half an hour
	refusals := []int{http.StatusBadRequest, http.StatusNotFound, http.StatusGone, http.StatusRequestedRangeNotSatisfiable, http.StatusUnprocessableEntity}
	switch {
	case slices.Contains(refusals, status) || errors.Is(err, errCircle):
		return true
	case errors.Is(err, source.ErrMalformed):
		return p.Look.unread || p.aged || p.failures >= brief
	case status >= http.StatusInternalServerError:
		return p.failures >= long || (p.Look.unread || p.aged) && p.failures >= brief
	}
	return false
}

// save sets a checkpoint, from which the next pull goes on if this one fails.
func (p *pass) save(ctx context.Context) error {
	p.Saved = p.conn.clock.Now().UTC()
	stored := p.progress
	stored.Complete = p.firstLoad && !p.Look.ended && p.conn.client.Storable(string(p.Look.At))
	if !stored.Complete {
		stored.Look.At = ""
	}
	return p.setCheckpoint(ctx, marshal(token{Settings: p.conn.settings, Progress: &stored}))
}

// saveEnd is save for a look that has ended. Only this process knows how it did, so a new one goes on
// from before the last page.
func (p *pass) saveEnd(ctx context.Context) error {
	if p.Look.Pages == 1 || p.checkpoint == nil {
		return p.save(ctx)
	}
	return p.setCheckpoint(ctx, p.checkpoint)
}

func (p *pass) setCheckpoint(ctx context.Context, checkpoint []byte) error {
	p.checkpoint = nil // if this fails, the one before is behind the look
	if err := p.w.Checkpoint(ctx, checkpoint); err != nil {
		return err
	}
	p.checkpoint = checkpoint
	return nil
}

// An outcome is how a pass has ended.
type outcome struct {
	token   token
	doubted time.Time // when the oldest doubt about a row that it has kept began, or zero
}

// conclude decides, once a look has ended, whether the pass is done.
func (p *pass) conclude(ctx context.Context) (result outcome, done bool, err error) {
	l, before := &p.Look, p.Seen
	point := p.point()
	var still bool
	p.Seen, still = before.follow(l, point)
	p.looks++
	if p.looks == 1 {
		p.firstPoint = point
	} else if before.Keys != l.Keys {
		p.mixed = true
	}
	if l.Pages == 1 {
		still = true // one response is a snapshot
	} else if still {
		point = before.Point // this look has all that had changed when that one ended
	}
	still = still && (p.whole || !l.cutOff) // changes that were out of reach must be asked for again
	p.remember(func(page) bool { return true })

	lacking, short := l.shortfall(&p.conn.pager)
	if short != nil {
		// Rows that come and go can leave a look a little short, but not twice in the same way.
		if p.looks > 1 && (before.Keys == l.Keys || l.Pages == 1 || lacking > max(l.Largest, l.Read/100)) {
			return outcome{}, false, short
		}
		still, p.known = false, nil // a 304 would not repeat the total
	}

	absent, err := p.survey(ctx)
	if err != nil {
		return outcome{}, false, err
	}
	if absent.unknown {
		p.remember(func(known page) bool { return known.listed })
		return outcome{}, false, nil
	}
	if err := p.checkCutOff(absent); err != nil {
		return outcome{}, false, err
	}
	wanted := 1
	switch {
	case l.cutOff || absent.rows > 0 || p.confirm || p.fresh && !p.firstLoad || short != nil:
		wanted = maxLooks
	case p.movesBookmark() || !still && l.mayHaveSlid(&p.conn.pager):
		wanted = 2
	}
	if !still && p.looks < wanted {
		return outcome{}, false, nil
	}

	doubted, err := p.settle(ctx, absent, still, short == nil)
	next := token{Settings: p.conn.settings, Array: p.Array, Seen: p.Seen, Exact: p.whole && !p.mixed && doubted.IsZero()}
	if p.conn.source.Incremental.enabled() && !p.aged {
		next.bookmark = p.bookmark(still, point, !doubted.IsZero())
	}
	return outcome{next, doubted}, true, err
}

// remember makes those pages of the latest look the known ones that keep accepts.
func (p *pass) remember(keep func(page) bool) {
	p.known = byPosition(slices.DeleteFunc(slices.Clone(p.Look.validated), func(known page) bool { return !keep(known) }))
}

func byPosition(pages []page) map[uint64]page {
	known := make(map[uint64]page, len(pages))
	for _, p := range pages {
		known[p.At] = p
	}
	return known
}

// point returns where incremental passes may ask from, if the look that has ended missed no row.
func (p *pass) point() string {
	if p.Peak.Value == p.last.Peak.Value && p.Peak.Known.IsZero() {
		p.Peak.Known = p.last.Peak.Known
	}
	if p.Peak.Value != "" && p.Peak.Known.IsZero() {
		p.Peak.Known = p.conn.clock.Now().UTC()
	}
	return p.conn.source.Incremental.point(p.Peak, &p.Look)
}

// movesBookmark reports whether the pass exists to move the bookmark. A whole pass need not, if there is one.
func (p *pass) movesBookmark() bool {
	return p.conn.source.Incremental.enabled() && !p.aged && (!p.whole || p.last.Since == "")
}

// bookmark returns where incremental passes stand after this one. inDoubt says that it has kept rows that it missed.
func (p *pass) bookmark(still bool, point string, inDoubt bool) bookmark {
	b := p.last.bookmark
	b.Peak = p.Peak
	switch pending := cmp.Or(b.Pending, p.firstPoint); {
	case still:
		b.Since, b.Doubts, b.Pending = point, 0, ""
	case !p.movesBookmark() && !inDoubt:
	case b.Doubts+1 >= enoughDoubts:
		b.Since, b.Doubts, b.Pending = pending, 0, ""
	default:
		b.Doubts, b.Pending = b.Doubts+1, pending
		return b // the next pass asks for the same again
	}
	if p.whole {
		b.Whole = p.Began
	}
	return b
}
