package store

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/storage/tableset"
	"github.com/claimcache/claimcache/query"
)

// Format 1 compared the text of times, so a subset that it loaded may lack rows that its query has now.
// Only the server knows, and a migration has no network. So each subset is judged by what is stored:
//
//  1. A window that starts or ends at a time is no longer whole. Any other window has the same rows
//     between its ends in either order.
//  2. Nor is a subset whose filter compares a field with a time, if the stored rows spell that field in
//     a way that format 1 misjudged.
//  3. If they do not, the subset stays readable, and is loaded again when it is next used.
//
// Format 1 also rounded long integers and decimals. A window that starts or ends at such an integer goes by
// the first rule. Any other number, there or in a filter, may have hidden a long one, and goes by the third.

// NotReloaded is the failure of a subset under the third rule, until a load has been tried.
const NotReloaded = "it has not been loaded since the upgrade that changed how times and long numbers compare"

// A timedSubset is a settled subset whose filter compares fields with times.
type timedSubset struct {
	id    int64
	table string
	tests []query.Filter
}

// recheckSubsets applies those rules to a generation whose rows have been converted.
func recheckSubsets(a access) error {
	var stored []struct {
		ID       int64  `db:"id"`
		Query    []byte `db:"query"`
		Boundary []byte `db:"boundary"`
	}
	err := a.Select(&stored, `SELECT id, query, coalesce(boundary, 'null') AS boundary FROM subsets
		WHERE physical_id = ? AND loaded_at NOTNULL`, a.PhysicalID())
	if err != nil {
		return err
	}
	var broken, doubtful []int64
	var timed []timedSubset
	for _, s := range stored {
		var q query.Query
		var boundary *query.Position
		if json.Unmarshal(s.Query, &q) != nil || json.Unmarshal(s.Boundary, &boundary) != nil {
			continue // reading it reports the damage, which must not keep the outbox from opening
		}
		if match.Moved(q.Start) || match.Moved(boundary) {
			broken = append(broken, s.ID)
		} else if tests := match.TimeTests(q.Filter); len(tests) > 0 {
			timed = append(timed, timedSubset{s.ID, q.Table, tests})
		} else if match.TurnsOnNumbers(q.Filter) || match.AtNumber(q.Start) || match.AtNumber(boundary) {
			doubtful = append(doubtful, s.ID)
		}
	}
	spelt, err := spellingsIn(a, timed)
	if err != nil {
		return err
	}
	for _, s := range timed {
		if slices.ContainsFunc(s.tests, func(test query.Filter) bool { return spelt[s.table][test.Field.String()].mislead(test) }) {
			broken = append(broken, s.id)
		} else {
			doubtful = append(doubtful, s.id)
		}
	}
	return markSubsets(a, broken, doubtful)
}

func markSubsets(a access, broken, doubtful []int64) error {
	for _, id := range broken {
		if _, err := a.Exec(`DELETE FROM subsets WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM demands WHERE subset = ?1)`, id); err != nil {
			return err
		}
		if _, err := a.Exec(`UPDATE subsets SET served = 0, loaded_at = NULL, boundary = NULL WHERE id = ?`, id); err != nil {
			return err
		}
	}
	// A load that has failed is tried again while its subset is in use, and no read waits for it offline.
	for _, id := range doubtful {
		if _, err := a.Exec(`UPDATE subsets SET asked = asked + 1, invalidated = asked + 1, failed = asked + 1, failure = ? WHERE id = ?`, NotReloaded, id); err != nil {
			return err
		}
	}
	return nil
}

// spellings sums up how the times in one field are written.
type spellings struct {
	field  query.Path
	shape  string // of the first
	mixed  bool   // some have another shape, or a year that does not sort as its text does
	notUTC bool   // some are not in a form that format 1 knew
}

// spellingsIn returns those of the fields that subsets test, by table and field. It reads the rows once.
func spellingsIn(a access, subsets []timedSubset) (map[string]map[string]*spellings, error) {
	if len(subsets) == 0 {
		return nil, nil
	}
	all := map[string]map[string]*spellings{}
	for _, s := range subsets {
		if all[s.table] == nil {
			all[s.table] = map[string]*spellings{}
		}
		for _, test := range s.tests {
			all[s.table][test.Field.String()] = &spellings{field: test.Field}
		}
	}
	var visible int64
	if _, err := a.Scan([]any{&visible}, `SELECT table_set FROM positions WHERE physical_id = ?`, a.PhysicalID()); err != nil {
		return nil, err
	}
	return all, tableset.Set{Tx: a, ID: tableset.ID(visible)}.Each(func(row tableset.Stored) error {
		for _, s := range all[row.Table] {
			if v := rowjson.Field(row.Value, s.field); v.IsTime() {
				s.add(v)
			}
		}
		return nil
	})
}

var (
	knownToFormat1 = regexp.MustCompile(`^[\d-]+(T\d\d:\d\d:\d\d(\.\d{1,9})?(Z|\+00:00)?)?$`)
	beforeZone     = regexp.MustCompile(`^[\d-]+([Tt ][\d:.]+)?`)
)

func (s *spellings) add(v query.Value) {
	text, far := v.String(), predicate.IsFar(v)
	if s.shape == "" {
		s.shape = shapeOf(text)
	}
	s.mixed = s.mixed || far || shapeOf(text) != s.shape
	s.notUTC = s.notUTC || far || !knownToFormat1.MatchString(text)
}

// shapeOf blanks the digits of a time, but not those of its offset. Times of one shape sort as their text does.
func shapeOf(text string) string {
	local := beforeZone.FindString(text)
	return strings.Map(func(r rune) rune {
		if '0' <= r && r <= '9' {
			return '0'
		}
		return r
	}, local) + text[len(local):]
}

// mislead reports whether format 1 could misjudge a test on times that are spelt so.
func (s *spellings) mislead(test query.Filter) bool {
	return slices.ContainsFunc(test.Values, func(v query.Value) bool {
		startsDay := len(v.String()) == len(time.DateOnly) && (test.Op == query.OpGte || test.Op == query.OpLt)
		if v.Kind() == query.String && v.IsTime() && !startsDay {
			return s.mixed || s.shape != "" && s.shape != shapeOf(v.String())
		}
		return s.notUTC
	})
}
