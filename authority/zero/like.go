package zero

import (
	"strings"

	"github.com/claimcache/claimcache/internal/base/derived"
	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// adaptLike returns the test that the client makes for LIKE, or for ILIKE if the field is folded. The client
// turns a pattern into a regular expression, unless it has no wildcard or escape: then it compares the two texts.
func (s schema) adaptLike(table string, f query.Filter) query.Filter {
	pattern := f.Values[0].String()
	column, kind := f.Field, derived.Units
	if derived.KindOf(f.Field) == derived.Fold {
		column, kind = query.ParsePath(f.Field[1]), derived.Lower
		if strings.ContainsAny(pattern, `%_\`) {
			kind = derived.Upper
		}
	}
	wider := widen(pattern)
	if !s.isString(table, column) || kind == derived.Units && wider == pattern {
		return f
	}
	exact := query.Filter{Op: query.OpLike, Field: kind.Of(column.String()), Values: []query.Value{predicate.Scripted(kind, f.Values[0])}}
	// The wider test holds wherever the exact one does, and an index on the field can serve it.
	return query.Filter{Op: query.OpAnd, Of: []query.Filter{query.Like(f.Field.String(), wider).Filter, exact}}
}

// widen lets each wildcard for one character stand for any text, since the client counts characters otherwise.
func widen(pattern string) string {
	return strings.NewReplacer(`\\`, `\\`, `\_`, `\_`, "_", "%").Replace(pattern)
}
