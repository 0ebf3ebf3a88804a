package pushpull

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/query"
)

// A Query is one of the server's named queries, with its arguments. Named queries extend
// the protocol, and a stock server ignores them.
type Query struct {
	Name string
	// Args is encoded as by encoding/json.
	Args any
}

// AnySubset is a [Server.OnDemand] for a server that offers the named query
// "claimcache.subset", which takes any query.
func AnySubset(subset query.Query) (Query, error) {
	if subset.Take != nil {
		subset.Take, subset.Start = nil, nil // the adapter asks for those as a window
	}
	if subset.Start == nil {
		subset.Order = nil
	}
	return Query{Name: wire.Subset, Args: subset}, nil
}

func (q Query) encode() (wire.Query, error) {
	if q.Name == "" {
		return wire.Query{}, errors.New("pushpull: a named query needs a name")
	}
	if q.Args == nil {
		return wire.Query{Name: q.Name}, nil
	}
	args, err := json.Marshal(q.Args)
	if err != nil {
		return wire.Query{}, fmt.Errorf("pushpull: the arguments of the named query %q: %w", q.Name, err)
	}
	return wire.Query{Name: q.Name, Args: args}, nil
}

// unescaped returns queries as they are sent. Their arguments are stored with the escapes that
// encoding/json adds for HTML, which would count six bytes each against a server's limits.
func unescaped(queries []wire.Query) []wire.Query {
	queries = slices.Clone(queries)
	for i, q := range queries {
		if !bytes.Contains(q.Args, []byte(`\u`)) {
			continue
		}
		// Text that cannot be respelt without loss, such as a lone surrogate, stays as it is.
		if plain, err := jsontext.AppendFormat(nil, q.Args); err == nil {
			queries[i].Args = plain
		}
	}
	return queries
}

func compareQueries(a, b wire.Query) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), bytes.Compare(canonical(a.Args), canonical(b.Args)))
}

func sameQuery(a, b wire.Query) bool { return compareQueries(a, b) == 0 }
