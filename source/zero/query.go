package zero

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A Query is one of the API server's named queries, with its argument.
type Query struct {
	Name string
	// Args is encoded as by encoding/json. Nil stands for no argument.
	Args any
}

// wishes are the puts of the queries that a client desires, by hash.
type wishes map[string]zerowire.QueryOp

// put returns the operation that desires q. The server takes the hash for the query's identity,
// so it comes from the name and the argument.
func (q Query) put() (zerowire.QueryOp, error) {
	if q.Name == "" {
		return zerowire.QueryOp{}, errors.New("a named query needs a name")
	}
	list := []any{}
	if q.Args != nil {
		list = append(list, q.Args)
	}
	args, err := json.Marshal(list)
	if err == nil {
		err = checkNumbers(args)
	}
	if err != nil {
		return zerowire.QueryOp{}, fmt.Errorf("the argument of the named query %q: %w", q.Name, err)
	}
	hash := fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%q%s", q.Name, args)))
	// It has no time to live, since the engine decides how long an idle subset stays.
	return zerowire.QueryOp{Op: zerowire.OpPut, Hash: hash, Name: q.Name, Args: args, TTL: new(0.0)}, nil
}

// serving returns the put of the query that has a subset's rows.
func (s settings) serving(subset query.Query) (zerowire.QueryOp, error) {
	q, err := s.onDemand(subset)
	if err != nil {
		return zerowire.QueryOp{}, source.Permanent(fmt.Errorf("no named query for this subset: %w", err))
	}
	put, err := q.put()
	return put, source.Permanent(err)
}

// wanted returns the queries of a step that has these subsets.
func (s settings) wanted(subsets []query.Query) (wishes, error) {
	if s.onDemand == nil {
		return s.fixed, nil
	}
	all := wishes{}
	for _, subset := range subsets {
		put, err := s.serving(subset)
		if err != nil {
			return nil, &source.SubsetError{Subsets: []query.Query{subset}, Err: err}
		}
		all[put.Hash] = put
	}
	return all, nil
}

// blame turns the refusal of a query into the failure of the subsets that need it.
func (s settings) blame(err error, subsets []query.Query) error {
	refused, ok := errors.AsType[*queryError](err)
	if !ok || s.onDemand == nil {
		return err
	}
	if refused.crowded {
		return fmt.Errorf("%w: %w", source.ErrTooManySubsets, err)
	}
	lost := &source.SubsetError{Err: err}
	for _, subset := range subsets {
		if put, _ := s.serving(subset); put.Hash == refused.hash { // wanted has checked it
			lost.Subsets = append(lost.Subsets, subset)
		}
	}
	if lost.Subsets == nil {
		return err
	}
	return lost
}
