package predicate

import (
	"slices"
	"strings"
	"time"

	"github.com/claimcache/claimcache/query"
)

// spellings places an instant among strings that hold UTC times. Those sort by
// bytes as they do by time, "-infinity" and "infinity" too, except within one
// second: there "15Z" sorts after "15.5", and "15.50" after "15.5".
type spellings struct {
	first   query.Value // the lowest string for the instant
	same    []Span      // every string for it
	earlier []Span      // the strings for earlier instants that sort after first
}

func spell(v query.Value) spellings {
	t, _ := v.Any().(time.Time)
	full, shortest := t.Format("2006-01-02T15:04:05.000000000"), t.Format("2006-01-02T15:04:05.999999999")
	s := spellings{first: text(shortest)}
	if date, midnight := strings.CutSuffix(shortest, "T00:00:00"); midnight {
		s.first = text(date)
		s.same = append(s.same, Point(s.first))
	}
	for n := len("2006-01-02T15:04:05"); n <= len(full); n++ {
		switch cut := full[:n]; {
		case strings.HasSuffix(cut, "."):
		case n < len(shortest):
			s.earlier = append(s.earlier, Point(text(cut+"Z")))
		default:
			s.same = append(s.same, Point(text(cut)), Point(text(cut+"+00:00")), Point(text(cut+"Z")))
		}
	}
	return s
}

// below returns the strings that are before the instant. With inclusive, those for the instant itself are
// added.
func (s spellings) below(inclusive bool) Set {
	spans := slices.Concat(s.earlier, []Span{{Before(text("")), Before(s.first)}})
	if inclusive {
		spans = append(spans, s.same...)
	}
	return union(spans)
}
