package electrictest

import (
	"crypto/md5"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
)

// A definition is what the parameters of a request say about its shape.
type definition struct {
	id          string // the same for requests that mean the same shape
	table       *table
	where       *expr
	columns     []int // in order of name
	fullRows    bool
	changesOnly bool

	// With subqueries, where is an OR of branches, each an AND of conditions.
	conditions []*expr
	branches   [][]int
}

func (d *definition) split() error {
	if !d.where.hasSubquery() {
		return nil
	}
	for _, branch := range d.where.operands("or") {
		var positions []int
		for _, condition := range branch.operands("and") {
			if condition.sub == nil && condition.hasSubquery() {
				return errors.New("a subquery must stand in an OR of ANDs here")
			}
			positions = append(positions, len(d.conditions))
			d.conditions = append(d.conditions, condition)
		}
		d.branches = append(d.branches, positions)
	}
	return nil
}

// handleAt names the shape that is made just after a commit.
func (d *definition) handleAt(db *database, at int) string {
	return fmt.Sprintf("%d-%d", crc32.Update(db.commits[at].history, crc32.IEEETable, []byte(d.id)), at)
}

// standsSince reports whether a shape made just after a commit would still exist.
func (d *definition) standsSince(at int) bool {
	return at >= d.table.resetAt &&
		!slices.ContainsFunc(d.conditions, func(e *expr) bool { return e.sub != nil && at < e.sub.table.resetAt })
}

// A shape is a snapshot as of one commit, and a log of what followed.
type shape struct {
	*definition
	handle  string
	madeAt  int
	chunks  [][]entry // the snapshot
	log     []entry
	through int // the last commit that log reflects
}

// An entry is one message, which is encoded each time that it is sent.
type entry struct {
	row *version
	*detail
}

// A detail is what a row of a plain snapshot lacks.
type detail struct {
	kind   string // an operation, an event or a control
	offset offset
	txid   uint64
	before *version       // of an update
	last   bool           // in its transaction
	extra  map[string]any // more headers
}

func newShape(db *database, d *definition, at, chunkBytes int) *shape {
	s := &shape{definition: d, handle: d.handleAt(db, at), madeAt: at, through: at}
	for _, e := range d.conditions {
		if e.sub != nil {
			e.sub.values = e.sub.run(at)
		}
	}
	var entries []entry
	if !d.changesOnly {
		for v := range d.table.rows(at) {
			if d.where.holds(v.cells) {
				entries = append(entries, s.snapshotRow(v, nil))
			}
		}
	}
	for entries = append(entries, snapshotEnd(db, at)); len(entries) > 0; {
		n := fit(entries, chunkBytes)
		s.chunks, entries = append(s.chunks, entries[:n:n]), entries[n:]
	}
	return s
}

// fit returns how many entries make one chunk.
func fit(entries []entry, chunkBytes int) int {
	for i, e := range entries {
		if chunkBytes -= 100; e.row != nil {
			for _, cell := range e.row.cells {
				chunkBytes -= len(cell) + 12
			}
		}
		if chunkBytes <= 0 {
			return i + 1
		}
	}
	return len(entries)
}

func snapshotEnd(db *database, at int) entry {
	return entry{detail: &detail{kind: "snapshot-end", extra: db.commits[at].snapshot.headers()}}
}

func (s snapshot) headers() map[string]any {
	running := []string{}
	for _, id := range s.running {
		running = append(running, fmt.Sprint(id))
	}
	oldest := slices.Min(append([]uint64{s.max}, s.running...))
	return map[string]any{"xmin": fmt.Sprint(oldest), "xmax": fmt.Sprint(s.max), "xip_list": running}
}

func (s *shape) snapshotRow(v *version, extra map[string]any) entry {
	if extra = s.tagged(v, extra); extra == nil {
		return entry{row: v}
	}
	return entry{row: v, detail: &detail{kind: "insert", extra: extra}}
}

// tagged returns extra with a row's tags added, if the shape has any.
func (s *shape) tagged(v *version, extra map[string]any) map[string]any {
	if s.conditions == nil {
		return extra
	}
	var active []bool
	for _, e := range s.conditions {
		active = append(active, e.holds(v.cells))
	}
	all := map[string]any{"tags": s.tags(v), "active_conditions": active}
	maps.Copy(all, extra)
	return all
}

func (s *shape) tags(v *version) (tags []string) {
	for _, branch := range s.branches {
		slots := make([]string, len(s.conditions))
		for _, pos := range branch {
			slots[pos] = "1"
			if s.conditions[pos].sub != nil {
				slots[pos] = s.hash(v.cells[s.conditions[pos].sub.column])
			}
		}
		tags = append(tags, strings.Join(slots, "/"))
	}
	return tags
}

func (s *shape) hash(cell string) string { return fmt.Sprintf("%x", md5.Sum([]byte(s.handle+cell))) }

// advance extends the log through a commit.
func (s *shape) advance(db *database, through int) {
	for s.through < through {
		s.through++
		c, start := db.commits[s.through], len(s.log)
		for _, ch := range c.changes {
			if ch.table == s.table {
				s.logChange(ch, c.id)
			}
		}
		if len(s.log) > start {
			s.log[len(s.log)-1].last = true
		}
		s.logMoves(db, c)
		for i, e := range s.log[start:] {
			e.offset = offset{db.lsn(s.through), uint64(2 * i)}
		}
	}
}

func (s *shape) logChange(c change, txid uint64) {
	add := func(kind string, row, before *version, extra map[string]any) {
		s.log = append(s.log, entry{row, &detail{kind: kind, txid: txid, before: before, extra: s.tagged(row, extra)}})
	}
	was, is := c.before != nil && s.where.holds(c.before.cells), c.after != nil && s.where.holds(c.after.cells)
	switch {
	case was && is && s.table.keyOf(c.before.cells) != s.table.keyOf(c.after.cells):
		add("delete", c.before, nil, map[string]any{"key_change_to": s.table.wireKey(c.after.cells, true)})
		add("insert", c.after, nil, map[string]any{"key_change_from": s.table.wireKey(c.before.cells, true)})
	case was && is && s.conditions != nil:
		kept := s.tags(c.after)
		removed := slices.DeleteFunc(s.tags(c.before), func(tag string) bool { return slices.Contains(kept, tag) })
		add("update", c.after, c.before, map[string]any{"removed_tags": removed})
	case was && is:
		if slices.ContainsFunc(s.columns, func(at int) bool { return c.before.cells[at] != c.after.cells[at] }) {
			add("update", c.after, c.before, nil)
		}
	case was:
		add("delete", c.before, nil, nil)
	case is:
		add("insert", c.after, nil, nil)
	}
}

// logMoves runs again the subqueries whose table a commit changed.
func (s *shape) logMoves(db *database, c commit) {
	for pos, e := range s.conditions {
		if e.sub == nil || !slices.ContainsFunc(c.changes, func(ch change) bool { return ch.table == e.sub.table }) {
			continue
		}
		old, now := e.sub.values, e.sub.run(s.through)
		if s.logEvent("move-in", c.id, pos, now, old) {
			outside := slices.DeleteFunc(slices.Collect(s.table.rows(s.through)), func(v *version) bool { return s.where.holds(v.cells) })
			e.sub.values = now
			for _, v := range outside {
				if s.where.holds(v.cells) {
					s.log = append(s.log, s.snapshotRow(v, map[string]any{"is_move_in": true}))
				}
			}
			s.log = append(s.log, snapshotEnd(db, s.through))
		}
		e.sub.values = now
		s.logEvent("move-out", c.id, pos, old, now)
	}
}

// logEvent logs the values that are in one result and not in another, if any are.
func (s *shape) logEvent(event string, txid uint64, pos int, in, notIn map[string]bool) bool {
	var patterns []map[string]any
	for _, value := range slices.Sorted(maps.Keys(in)) {
		if !notIn[value] {
			patterns = append(patterns, map[string]any{"pos": pos, "value": s.hash(value)})
		}
	}
	if patterns != nil {
		s.log = append(s.log, entry{detail: &detail{kind: event, txid: txid, extra: map[string]any{"patterns": patterns}}})
	}
	return patterns != nil
}
