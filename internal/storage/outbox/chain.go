package outbox

import (
	"cmp"
	"crypto/sha256"
	"math"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/source"
)

// shortChain is how many effects on one row are cheaper to apply than to choose among.
const shortChain = 16

// fieldsOf is the same for patches that set the same fields, and empty for other effects.
func fieldsOf(e change.Checked) []byte {
	if e.Op != source.Patch {
		return []byte{}
	}
	hash := sha256.New()
	gjson.ParseBytes(e.Value).ForEach(func(name, _ gjson.Result) bool {
		hash.Write([]byte(name.Raw))
		return true
	})
	return hash.Sum(nil)[:16]
}

// A chain is the effects on one row of the mutations between two IDs.
type chain struct {
	Box
	row
	after, before int64
}

// A link is one effect of a chain.
type link struct {
	change.Checked
	mutation int64
}

func (b Box) chain(r row, after int64) chain { return chain{b, r, after, math.MaxInt64} }

const (
	inChain  = ` WHERE outbox = ?1 AND tbl = ?2 AND key = ?3 AND mutation > ?4 AND mutation < ?5 `
	byRow    = `SELECT mutation, op, value FROM effects INDEXED BY effects_by_row` + inChain
	byFields = `SELECT mutation, op, value FROM effects INDEXED BY effects_by_fields` + inChain + `AND fields = ?6 `
)

func (c chain) links(query string, more ...any) (links []link, err error) {
	err = c.tx.Each(query, append([]any{c.ID, c.Table, c.Key, c.after, c.before}, more...), func(r sqlite.Row) error {
		var l link
		var op int
		err := r.Scan(&l.mutation, &op, (*[]byte)(&l.Value))
		l.Op, l.Table, l.Key = source.Op(op), c.Table, c.Key
		links = append(links, l)
		return err
	})
	return links, err
}

// effects returns a few effects that leave the row as the whole chain does.
func (c chain) effects() ([]change.Checked, error) {
	links, err := c.links(byRow+`ORDER BY mutation LIMIT CAST(?6 AS INTEGER)`, shortChain+1)
	if err == nil && len(links) > shortChain {
		links, err = c.decisive()
	}
	effects := make([]change.Checked, len(links))
	for i, l := range links {
		effects[i] = l.Checked
	}
	return effects, err
}

// decisive returns the last put or delete, and two of each run of later patches to the same
// fields: the first gives those their places in the row, and the last their values.
func (c chain) decisive() ([]link, error) {
	const first, last = byFields + `ORDER BY mutation LIMIT 1`, byFields + `ORDER BY mutation DESC LIMIT 1`
	fields := []byte{}
	links, err := c.links(last, fields)
	if len(links) > 0 {
		c.after = links[0].mutation
	}
	for err == nil {
		var more bool
		more, err = c.tx.Scan([]any{&fields}, `SELECT fields FROM effects WHERE outbox = ? AND tbl = ? AND key = ? AND fields > ?
			ORDER BY fields LIMIT 1`, c.ID, c.Table, c.Key, fields)
		if !more {
			break
		}
		oldest, oldestErr := c.links(first, fields)
		newest, newestErr := c.links(last, fields)
		links, err = append(append(links, oldest...), newest...), cmp.Or(oldestErr, newestErr)
	}
	slices.SortFunc(links, func(a, b link) int { return cmp.Compare(a.mutation, b.mutation) })
	return slices.CompactFunc(links, func(a, b link) bool { return a.mutation == b.mutation }), err
}
