package poll

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/source"
)

// The limits that end a look through pages without end.
const (
	maxPages      = 1_000_000
	maxEmptyPages = 1000 // in a row
)

// rememberedPages is the most pages whose validators are kept in memory.
const rememberedPages = 100_000

// rememberedKeys is about the most keys that a look keeps, to find one that comes twice. Each takes 8 bytes.
const rememberedKeys = 1_000_000

// errCircle marks the errors of pages that lead back to one already read.
var errCircle = errors.New("the pages form a loop")

// A look is one walk through a list's pages. Its exported fields go into checkpoints.
type look struct {
	At      position  `json:"at,omitempty"` // the page to ask for next
	MayEnd  bool      `json:"may_end,omitempty"`
	Open    bool      `json:"open,omitempty"`
	Started time.Time `json:"started"`       // by the local clock
	Date    time.Time `json:"date,omitzero"` // the same by the server's clock, if it said

	Pages   int `json:"pages"`
	Read    int `json:"read"`            // the rows on those pages
	Largest int `json:"largest"`         // the most rows on one of them
	Empty   int `json:"empty,omitempty"` // the pages since the last row
	// Keys and Content are hashes of each page's keys and of its rows, in the order of the pages.
	Keys    uint64 `json:"keys"`
	Content uint64 `json:"content"`
	LastKey uint64 `json:"last_key"`
	// Latest is the Keys of the latest page, by which a new process too can tell that it comes again.
	Latest uint64 `json:"latest,omitempty"`

	// Total is the lowest number of rows that a page has given for the whole list, and TotalName where.
	Total      int    `json:"total,omitempty"`
	TotalName  string `json:"total_name,omitempty"`
	TotalMoved bool   `json:"total_moved,omitempty"` // or the number of pages has fallen

	ended     bool
	final     bool            // the server itself said that the list had ended
	cutOff    bool            // it has ended only because the pages after a full one were not found
	pageCount sign            // the number of pages that the latest response gave
	visited   map[uint64]bool // the hashes of the positions so far
	contents  map[uint64]bool // the Keys of those pages
	rowKeys   []uint64        // the hashes of the keys on the pages that were read
	validated []page          // the pages that have a validator
	spared    uint64          // the sum of the hashes of the keys whose rows were not written
	unread    bool            // the latest page was not read, so its next position is from memory
}

// hashOf returns a hash that is the same in every process.
func hashOf[T ~string | ~[]byte](text T) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

func chain(sum, next uint64) uint64 {
	return hashOf(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, sum), next))
}

// onlyRepeatsLastRow reports whether a page holds only the row that ended a longer page before
// it, which is how a list ends whose cursor includes the row that it names.
func (l *look) onlyRepeatsLastRow(r *reading) bool {
	return r.rows == 1 && l.Largest > 1 && r.lastKey == l.LastKey
}

// repeats reports whether a page has just the keys of an earlier one.
func (l *look) repeats(p page) bool {
	return p.Rows > 0 && (p.Keys == l.Latest || l.contents[p.Keys])
}

// add moves the look past a page. It changes nothing if it fails.
func (l *look) add(p page) error {
	empty := l.Empty + 1
	if p.Rows > 0 {
		empty = 0
	}
	switch repeated := l.repeats(p); {
	case p.Next == "":
	case repeated && l.MayEnd && (l.Pages > 1 || p.Rows < l.Largest):
		p.Next = "" // the server answers with its last page for any that is past the end
	case repeated:
		return fmt.Errorf("%w: %w: this page repeats an earlier one; check the name of the paging parameter", source.ErrMalformed, errCircle)
	case p.Next == l.At || l.visited[hashOf(p.Next)]:
		return fmt.Errorf("%w: %w: the next one has been read already", source.ErrMalformed, errCircle)
	case l.Pages+1 >= maxPages || empty >= maxEmptyPages:
		return jsonstream.Malformed("the pages do not end: %d so far, the last %d of them empty", l.Pages+1, empty)
	}
	if l.visited == nil {
		l.visited, l.contents = map[uint64]bool{}, map[uint64]bool{}
	}
	if !p.listed && !l.contents[p.Keys] {
		l.spared += p.Keys
	}
	l.visited[p.At], l.contents[p.Keys] = true, true
	if p.validator != (validator{}) && len(l.validated) < rememberedPages {
		l.validated = append(l.validated, p)
	}
	l.Pages, l.Read, l.Largest, l.Empty = l.Pages+1, l.Read+p.Rows, max(l.Largest, p.Rows), empty
	l.Keys, l.Content, l.Latest = chain(l.Keys, p.Keys), chain(l.Content, p.Content), p.Keys
	l.At, l.MayEnd, l.Open, l.ended, l.final = p.Next, p.MayEnd, p.Open, p.Next == "", p.Final
	return nil
}

// note keeps what a page that was read says about the whole list.
func (l *look) note(r *reading) {
	if !r.repeats && len(l.rowKeys) < rememberedKeys { // a whole page comes again only past the end
		l.rowKeys = append(l.rowKeys, r.keys...)
	}
	pages := r.said(saysPages)
	before, _ := l.pageCount.count()
	if n, counted := pages.count(); counted && n < before && r.rows > 0 {
		l.TotalMoved = true
	}
	l.LastKey, l.pageCount = r.lastKey, pages
	total := r.said(saysTotal)
	n, counted := total.count()
	switch {
	case !counted || r.rows == 0 && n == 0 && l.Pages > 1: // some APIs count no rows past the end
	case l.TotalName == "":
		l.Total, l.TotalName = n, total.name
	case n != l.Total && (n != r.rows || l.Total != l.Largest): // or else the field counts one page's rows
		l.Total, l.TotalMoved = min(l.Total, n), true
	}
}

// mayHaveSlid reports whether a look that has ended shows by itself that rows moved between its pages. A row
// that moves leaves the totals as they were, but makes itself or another come twice. That hides no row from a
// cursor which is a field of the last one.
func (l *look) mayHaveSlid(g *pager) bool {
	if l.TotalMoved || g.inRow.name != "" {
		return l.TotalMoved
	}
	slices.Sort(l.rowKeys)
	for i := 1; i < len(l.rowKeys); i++ {
		if l.rowKeys[i] == l.rowKeys[i-1] {
			return true
		}
	}
	return false
}

// shortfall returns how many rows a look that has ended lacks by the server's own totals, and
// the error that says so.
func (l *look) shortfall(g *pager) (rows int, err error) {
	advice := `set Pages.NumberParam (--page-param), Pages.OffsetParam (--offset-param) or Pages.Next (--next)`
	if g.startGuessed {
		advice = g.fromZero()
	}
	advice += ` (or set Pages.Total (--total) to "-", to ignore it)`
	switch pages, counted := l.pageCount.count(); {
	case l.final:
	case l.Total > l.Read:
		return l.Total - l.Read, jsonstream.Malformed("%q says that there are %d rows, but the pages end after %d; %s", l.TotalName, l.Total, l.Read, advice)
	case counted && pages > l.Pages:
		return max(1, (pages-l.Pages)*l.Largest), jsonstream.Malformed("%q says that there are %d pages, but they end after %d; %s",
			l.pageCount.name, pages, l.Pages, advice)
	}
	return 0, nil
}

// A sighting is what is kept of a look that has ended.
type sighting struct {
	Keys    uint64 `json:"keys"`
	Content uint64 `json:"content"`
	// Repeats counts the looks in a row before this one that found the same keys on the same
	// pages, up to enoughRepeats.
	Repeats int `json:"repeats,omitempty"`
	// Point is where incremental passes may ask from, if the look missed no row.
	Point string `json:"point,omitempty"`
}

// enoughRepeats is how often the keys must repeat to show that a list stood still, where its
// rows change all the time.
const enoughRepeats = 2

// follow returns the sighting of the look after s, and whether the two show that the list stood still.
//
// A row can only be missed if it slides onto a page already read. For that it must move itself,
// or a row on such a page must leave, and either makes the next look differ. So two equal looks
// have missed nothing. An edit may undo the move of another, which is why looks with the same
// keys but other content count for less.
func (s sighting) follow(l *look, point string) (next sighting, still bool) {
	next = sighting{Keys: l.Keys, Content: l.Content, Point: point}
	if s.Keys != l.Keys {
		return next, false
	}
	next.Repeats = min(s.Repeats+1, enoughRepeats)
	return next, s.Content == l.Content || next.Repeats == enoughRepeats
}
