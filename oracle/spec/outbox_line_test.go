package spec

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/query"
)

// The types in this file are the records of tla/OutboxLines.tla.

type outboxCall struct {
	Action    string
	File, Gen int
	Arg       string
}

type outboxState struct {
	Mutations []mutationState
	Gens      []viewerState
}

type outboxLine struct {
	outboxCall
	outboxState
}

type mutationState struct {
	File, ID            int
	State               string
	Key, Client, Number int
	Proof               string
}

type viewerState struct {
	File, ID        int
	Stored, Claimed bool
	Seen            int
	Rows, Shows     keySet
}

func (l outboxLine) String() string {
	return fmt.Sprintf("[action |-> %q, file |-> %d, gen |-> %d, arg |-> %q,\n\tmutations |-> %s,\n\tgens |-> %s]",
		l.Action, l.File, l.Gen, l.Arg, set(l.Mutations), set(l.Gens))
}

func (m mutationState) String() string {
	return fmt.Sprintf("[file |-> %d, id |-> %d, state |-> %q, key |-> %d, client |-> %d, number |-> %d, proof |-> %q]",
		m.File, m.ID, m.State, m.Key, m.Client, m.Number, m.Proof)
}

func (g viewerState) String() string {
	return fmt.Sprintf("[file |-> %d, id |-> %d, stored |-> %s, claimed |-> %s, seen |-> %d, rows |-> %v, shows |-> %v]",
		g.File, g.ID, boolean(g.Stored), boolean(g.Claimed), g.Seen, g.Rows, g.Shows)
}

// observe reads each file with SQL of its own, and asks each claim what its readers would see.
func (w *outboxWorld) observe() (s outboxState) {
	for i, f := range w.files {
		w.must(f.store.DB.Read(w.ctx, func(tx *sqlite.Tx) error {
			s.Mutations = append(s.Mutations, w.observeMutations(tx, i+1)...)
			for j, g := range f.gens {
				state := w.observeViewer(tx, g)
				state.File, state.ID = i+1, j+1
				s.Gens = append(s.Gens, state)
			}
			return nil
		}))
	}
	return s
}

func (w *outboxWorld) observeMutations(tx *sqlite.Tx, file int) (all []mutationState) {
	var issued int
	_, err := tx.Get(&issued, `SELECT seq FROM sqlite_sequence WHERE name = 'mutations'`)
	w.must(err)
	for id := 1; id <= issued; id++ {
		var row struct {
			State, Client, Proof string
			Key, Number          int
		}
		found, err := tx.Get(&row, `SELECT state, client, proof, CAST(key AS INTEGER) AS key, number FROM mutations WHERE id = ?`, id)
		if w.must(err); !found {
			all = append(all, mutationState{File: file, ID: id, State: "gone"})
			continue
		}
		if w.clients[row.Client] == 0 {
			w.clients[row.Client] = file
		}
		all = append(all, mutationState{file, id, row.State, row.Key, w.clients[row.Client], row.Number, row.Proof})
	}
	return all
}

func (w *outboxWorld) observeViewer(tx *sqlite.Tx, g *viewer) viewerState {
	var row struct {
		Seen, Tables int
		Claimed      bool
	}
	stored, err := tx.Get(&row, `SELECT seen, table_set AS tables, physical_id IN (SELECT physical_id FROM claims) AS claimed
		FROM positions WHERE physical_id = ?`, g.physicalID)
	if w.must(err); !stored {
		return viewerState{}
	}
	var rows []int
	w.must(tx.Select(&rows, `SELECT key FROM stored_rows WHERE id >> 35 = ?`, row.Tables))
	s := viewerState{Stored: true, Claimed: row.Claimed, Seen: row.Seen, Rows: setOf(rows...)}
	if g.session != nil {
		w.must(g.session.Binding().Read(w.ctx, func(a admit.Admission) error {
			view, err := store.ReadView(a)
			w.must(err)
			return view.Rows.Select(query.All(), func(text string, _ []byte) error {
				key, err := strconv.Atoi(text)
				s.Shows |= setOf(key)
				return err
			})
		}))
	}
	return s
}

func (s outboxState) since(before outboxState) outboxState {
	return outboxState{without(s.Mutations, before.Mutations), without(s.Gens, before.Gens)}
}

func (s outboxState) stored(file, gen int) bool {
	return slices.ContainsFunc(s.Gens, func(g viewerState) bool { return g.File == file && g.ID == gen && g.Stored })
}
