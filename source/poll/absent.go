package poll

import (
	"context"
	"encoding/json"
	"time"

	"github.com/claimcache/claimcache/source"
)

// An absence sums up the stored rows that a whole pass has not listed.
type absence struct {
	rows  int  // those that no page has had
	fresh bool // one of them had not been missed before
	// spared says that the unlisted rows are just those of the pages that answered 304.
	spared bool
	// unknown says that they are not, and only reading those pages can tell which are absent.
	unknown bool
}

// A doubt is the metadata of a row that passes have missed while the list was moving. The row
// loses it when it is listed again.
type doubt struct {
	Since  time.Time `json:"since"`
	Passes int       `json:"passes"`
}

// longestDoubt is how long a row in doubt stays on a list from which rows keep leaving.
const longestDoubt = time.Hour

// survey finds the stored rows that the pass has not listed.
func (p *pass) survey(ctx context.Context) (a absence, err error) {
	if !p.whole {
		return absence{}, nil
	}
	if p.last.Exact && !p.mixed && p.last.Seen.Keys == p.Look.Keys { // the pages have just the keys that are stored
		return absence{spared: p.replaced && p.Look.spared != 0}, nil
	}
	if err := p.replace(ctx); err != nil {
		return absence{}, err
	}
	var keys uint64
	for row, err := range p.w.Held(ctx, source.Unlisted) {
		if err != nil {
			return absence{}, err
		}
		keys += hashOf(row.Key)
		a.rows++
		a.fresh = a.fresh || len(row.Meta) == 0
	}
	if p.Look.spared != 0 {
		return absence{spared: keys == p.Look.spared, unknown: keys != p.Look.spared}, nil
	}
	return a, nil
}

// settle lists the unlisted rows that must stay, and returns when the oldest doubt about
// one began. The engine deletes the rest. still says that the list stood still, and full that
// the latest look reached the server's totals.
func (p *pass) settle(ctx context.Context, a absence, still, full bool) (doubted time.Time, err error) {
	if !a.spared && (a.rows == 0 || still) {
		return time.Time{}, nil
	}
	now := p.conn.clock.Now().UTC()
	for row, err := range p.w.Held(ctx, source.Unlisted) {
		if err != nil {
			return time.Time{}, err
		}
		if !a.spared {
			var d doubt
			if json.Unmarshal(row.Meta, &d) != nil {
				d = doubt{Since: now}
			}
			d.Passes = min(d.Passes+1, enoughDoubts)
			// Rows slide when others leave. While none does, or over a long time, the same row
			// cannot slide in every look.
			if full && d.Passes == enoughDoubts && (!a.fresh || now.Sub(d.Since) >= longestDoubt) {
				continue
			}
			row.Meta = marshal(d)
			if doubted.IsZero() || d.Since.Before(doubted) {
				doubted = d.Since
			}
		}
		if err := p.w.Write(ctx, source.Change{Op: source.Put, Key: row.Key, Value: row.Value, Meta: row.Meta}); err != nil {
			return time.Time{}, err
		}
	}
	return doubted, nil
}
