package zero

import (
	"cmp"
	"maps"
	"slices"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/source"
)

// changes are what one or more pokes do to the rows and say of mutations.
type changes struct {
	cleared bool // the rows replace all the stored ones
	rows    rowLog
	// tables has each that the rows are of, and what the deletes among them show of its key.
	tables  map[string]keySign
	applied map[string]int64 // by client, the last mutation that the rows reflect
	results map[zerowire.MutationID]zerowire.Result
	deleted map[zerowire.MutationID]bool // the results that the server no longer keeps
	// unexplained has, by client, the last mutation of which the authority no longer knows the result.
	unexplained map[string]int64
}

func newChanges() changes {
	return changes{
		tables: map[string]keySign{}, applied: map[string]int64{}, unexplained: map[string]int64{},
		results: map[zerowire.MutationID]zerowire.Result{}, deleted: map[zerowire.MutationID]bool{},
	}
}

// absorb adds later changes to c, and takes their rows.
func (c *changes) absorb(later *changes) error {
	if later.cleared {
		c.cleared = true
		c.rows.Close()
		clear(c.tables)
	}
	for table, sign := range later.tables {
		c.tables[table] = max(c.tables[table], sign)
	}
	maps.Copy(c.applied, later.applied)
	maps.Copy(c.results, later.results)
	maps.Copy(c.deleted, later.deleted)
	maps.Copy(c.unexplained, later.unexplained)
	return c.rows.absorb(&later.rows)
}

// A poke is one that is being received. Nothing of it counts before its end.
type poke struct {
	changes
	id  string
	got []zerowire.QueryOp

	// unkeyed is the error of the first row whose table has no key. Only the got queries show whose it is.
	unkeyed error

	receipts bool // it has the server's receipt for some client's wishes
	content  bool // it has anything else
}

// add takes in a part. Its rows are dropped if there are no keys.
func (p *poke) add(part zerowire.PokePart, k keys) error {
	p.receipts = p.receipts || len(part.Desired) > 0
	p.content = p.content || len(part.Rows)+len(part.Got)+len(part.Applied)+len(part.Results) > 0
	for _, op := range part.Rows {
		switch {
		case op.Op == zerowire.OpClear:
			p.cleared, p.got = true, nil
			p.rows.Close()
			clear(p.tables)
		case k != nil && p.unkeyed == nil:
			err := p.rows.add(k, op)
			if err != nil && k[op.Table] != nil {
				return err
			}
			p.unkeyed = err
			p.tables[op.Table] = max(p.tables[op.Table], k.signOf(op))
		}
	}
	p.got = append(p.got, part.Got...)
	maps.Copy(p.applied, part.Applied)
	maps.Copy(p.unexplained, part.Unexplained)
	for _, op := range part.Results {
		switch {
		case op.Op == zerowire.OpPut && op.Mutation != nil:
			p.results[op.Mutation.ID] = op.Mutation.Result
		case op.Op == zerowire.OpDel && op.ID != nil:
			p.deleted[*op.ID] = true
		default:
			return jsonstream.Malformed("the result of a mutation is neither a put nor a del")
		}
	}
	return nil
}

// A backlog is the whole pokes that no pull has taken yet.
type backlog struct {
	changes
	pokes int
	// These are set when it is taken, and say where the last poke has led.
	cookie string
	got    []string
}

// findings returns what the backlog says of the mutations of every client but own, whose only
// mutations are barriers.
func (b *backlog) findings(own string, printable func(string) string) source.Result {
	found := source.Result{Clients: b.applied, Unexplained: b.unexplained}
	delete(found.Clients, own)
	for id, result := range b.results {
		if result.Error != "" && id.Client != own {
			found.Refused = append(found.Refused, source.Refusal{
				Client: id.Client, Number: id.ID, Reason: printable(cmp.Or(result.Message, result.Error)), Code: codeOf(result.Details, printable),
			})
		}
	}
	slices.SortFunc(found.Refused, func(a, b source.Refusal) int {
		return cmp.Or(cmp.Compare(a.Client, b.Client), cmp.Compare(a.Number, b.Number))
	})
	// A result that is deleted unseen may have been a refusal, which a copy of the file has acknowledged.
	for id := range b.deleted {
		if _, seen := b.results[id]; !seen && id.Client != own {
			found.Unexplained[id.Client] = max(found.Unexplained[id.Client], id.ID)
		}
	}
	return found
}
