package outbox

import (
	"cmp"
	"crypto/sha256"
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

// A chain is the effects on one row, in one generation, of the mutations between two IDs.
type chain struct {
	tx            sqlite.Querier
	outbox, set   int64
	row           Row
	after, before int64
}

// A link is one effect of a chain.
type link struct {
	effect   change.Checked
	mutation int64
}

func (v viewer) chain(r Row, after, before int64) chain {
	return chain{v.box.tx, v.box.ID, v.Number, r, after, before}
}

const (
	inChain  = ` WHERE outbox = ?1 AND generation = ?2 AND tbl = ?3 AND key = ?4 AND mutation > ?5 AND mutation < ?6 `
	byRow    = `SELECT mutation, op, value FROM effects INDEXED BY effects_by_row` + inChain
	byFields = `SELECT mutation, op, value FROM effects INDEXED BY effects_by_fields` + inChain + `AND fields = ?7 `
)

func (c chain) links(query string, more ...any) (links []link, err error) {
	err = c.tx.Each(query, append([]any{c.outbox, c.set, c.row.Table, c.row.Key, c.after, c.before}, more...), func(r sqlite.Row) error {
		var l link
		var op int
		err := r.Scan(&l.mutation, &op, (*[]byte)(&l.effect.Value))
		l.effect.Op, l.effect.Table, l.effect.Key = source.Op(op), c.row.Table, c.row.Key
		links = append(links, l)
		return err
	})
	return links, err
}

// first returns the chain's first n links.
func (c chain) first(n int) ([]link, error) {
	return c.links(byRow+`ORDER BY mutation LIMIT CAST(?7 AS INTEGER)`, n)
}

// nextReplacement returns the first mutation that puts or deletes the row, or else the chain's end.
func (c chain) nextReplacement() (int64, error) {
	links, err := c.links(byFields+`ORDER BY mutation LIMIT 1`, []byte{})
	if len(links) == 0 {
		return c.before, err
	}
	return links[0].mutation, err
}

// effects returns a few effects that leave the row as the whole chain does.
func (c chain) effects() ([]change.Checked, error) {
	links, err := c.first(shortChain + 1)
	if err == nil && len(links) > shortChain {
		links, err = c.decisive()
	}
	effects := make([]change.Checked, len(links))
	for i, l := range links {
		effects[i] = l.effect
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
		more, err = c.tx.Scan([]any{&fields}, `SELECT fields FROM effects WHERE outbox = ? AND generation = ? AND tbl = ? AND key = ? AND fields > ?
			ORDER BY fields LIMIT 1`, c.outbox, c.set, c.row.Table, c.row.Key, fields)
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
