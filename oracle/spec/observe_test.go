package spec

import (
	"slices"
	"strconv"

	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/query"
)

// observe reads the file with SQL of its own, and asks the handles how they stand.
// The driver lends only names: which run took which claim.
func (w *world) observe() (s state) {
	for r := 1; r <= runs; r++ {
		if run := &w.runs[r]; run.up() {
			w.claimIDs[slot{r, "own"}] = run.binding().Claim.ID()
			if w.claimIDs[slot{r, "back"}] = ""; run.back != nil {
				w.claimIDs[slot{r, "back"}] = run.back.Claim.ID()
			}
		}
	}
	w.must(w.janitor.DB.Read(w.ctx, func(tx *sqlite.Tx) error {
		s.Head, s.Gens = w.observeGenerations(tx)
		s.Claims = w.observeClaims(tx)
		return nil
	}))
	for r := 1; r <= runs; r++ {
		s.Handles = append(s.Handles, w.observeHandle(r))
	}
	return s
}

func (w *world) observeGenerations(tx *sqlite.Tx) (head int, gens []genState) {
	var stored []struct {
		ID, Role, Evidence, Leader string
		Tables, Version, Term      int
		Lock, Lease, Asked, Served int64
	}
	w.must(tx.Select(&stored, `SELECT physical_id AS id, role, evidence, table_set AS tables, version, term, asked, served,
		iif(leader IN (SELECT id FROM claims), leader, '') AS leader, leader_term AS lock, coalesce(lease, 0) AS lease
		FROM generations JOIN positions USING (physical_id) ORDER BY number`))
	for _, row := range stored {
		if w.number(row.ID) == 0 {
			w.physicalIDs = append(w.physicalIDs, row.ID)
		}
	}
	for i := range w.physicalIDs {
		gens = append(gens, genState{ID: i + 1})
	}
	for _, row := range stored {
		g := &gens[w.number(row.ID)-1]
		g.Stored, g.Evidence, g.Version, g.Term = true, row.Evidence, row.Version, row.Term
		g.Asked, g.Served = row.Asked, row.Served
		var rows []int
		w.must(tx.Select(&rows, `SELECT key FROM stored_rows WHERE id >> 35 = ?`, row.Tables))
		g.Rows = setOf(rows...)
		g.Settled = w.subsets(tx, `SELECT query FROM subsets WHERE physical_id = ? AND loaded_at NOTNULL`, row.ID)
		if row.Leader != "" && w.janitor.Locked(row.ID, row.Lock) {
			g.Leader, g.Lease = w.owner(row.Leader).run, w.ticksTo(row.Lease)
		}
		if row.Role == "head" {
			head = g.ID
		}
	}
	return head, gens
}

func (w *world) observeClaims(tx *sqlite.Tx) (claims []claimState) {
	var stored []struct {
		ID, Gen string
		Expiry  int64
	}
	w.must(tx.Select(&stored, `SELECT id, physical_id AS gen, expiry FROM claims`))
	bySlot := map[slot]claimState{}
	for _, row := range stored {
		bySlot[w.owner(row.ID)] = claimState{
			Gen: w.number(row.Gen), Left: w.ticksTo(row.Expiry),
			Demands: w.subsets(tx, `SELECT query FROM demands JOIN subsets ON id = subset WHERE claim = ?`, row.ID),
		}
	}
	for r := 1; r <= runs; r++ {
		for _, name := range []string{"own", "back"} {
			c := bySlot[slot{r, name}]
			c.Run, c.Slot = r, name
			claims = append(claims, c)
		}
	}
	return claims
}

func (w *world) observeHandle(r int) handleState {
	run, h := &w.runs[r], handleState{Run: r}
	if !run.up() {
		return h
	}
	physicalID, seen := run.session.Router.Position()
	if physicalID != run.binding().Generation.PhysicalID {
		w.t.Fatalf("RouteByID: run %d routes the notices of a generation that it is not bound to", r)
	}
	h.Gen, h.Seen, h.Dead = w.number(physicalID), int(seen), run.binding().Claim.Err() != nil
	if run.believes() {
		h.Term = int(run.term.Number)
	}
	if run.inbox != nil {
		h.Inbox = int(run.inbox.Version)
	}
	if run.read != nil {
		h.Read = run.read.rows
	}
	return h
}

// number returns the spec's name for a physical ID, or 0.
func (w *world) number(physicalID string) int { return slices.Index(w.physicalIDs, physicalID) + 1 }

func (w *world) owner(claimID string) slot {
	for slot, id := range w.claimIDs {
		if id == claimID {
			return slot
		}
	}
	w.t.Fatal("the file has the row of a claim that its run has given up")
	return slot{}
}

func (w *world) ticksTo(unixNano int64) int {
	left := max(unixNano-w.clock.Now().UnixNano(), 0)
	if left%int64(tick) != 0 {
		w.t.Fatalf("a stored time is %d ns away, which is not a whole number of ticks", left)
	}
	return int(left / int64(tick))
}

func subsetOf(key int) demand.Key { return demand.KeyOf(query.ByKey(strconv.Itoa(key))) }

func (w *world) subsets(tx *sqlite.Tx, statement, id string) (found keySet) {
	var queries []demand.Key
	w.must(tx.Select(&queries, statement, id))
	for key := 1; key <= keys; key++ {
		if slices.Contains(queries, subsetOf(key)) {
			found |= setOf(key)
		}
	}
	return found
}

func (s state) gen(id int) genState      { return s.Gens[id-1] }
func (s state) own(r int) claimState     { return s.Claims[2*r-2] }
func (s state) back(r int) claimState    { return s.Claims[2*r-1] }
func (s state) handle(r int) handleState { return s.Handles[r-1] }
func (s state) boundTo(r int) genState   { return s.gen(s.handle(r).Gen) }
func (s state) hasLiveClaim(r int) bool  { return s.own(r).Left > 0 && !s.handle(r).Dead }

func (s state) demanded(gen int) (demands keySet) {
	for _, c := range s.Claims {
		if c.Gen == gen {
			demands |= c.Demands
		}
	}
	return demands
}
