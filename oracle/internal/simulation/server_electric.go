package simulation

import (
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
)

// An electricServer is the imitation of Electric.
type electricServer struct {
	*electrictest.Server
	sim     *sim
	journal [][2]table // each transaction so far, as the rows before and after it
	backup  *electricBackup
}

// An electricBackup has the app's own database too, where its API keeps the keys of mutations.
type electricBackup struct {
	state
	journal [][2]table
	answers map[string]answer
}

func newElectric(s *sim) (server, error) {
	e := &electricServer{sim: s}
	return e, e.start()
}

func (e *electricServer) start() error {
	e.Server = electrictest.New(electrictest.Options{ChunkBytes: nth(int(e.sim.Seed%2), 600, 1<<20), LongPoll: 40 * time.Second, Clock: e})
	return e.CreateTable(collection, "id text primary key, g int4, n int4, ref text, writer int4, title text, tags int4[]")
}

// restore takes a backup, or starts a new server from the one taken. That uses transaction IDs again.
func (e *electricServer) restore() error {
	s := e.sim
	if e.backup == nil {
		now, _ := s.present()
		e.backup = &electricBackup{now, slices.Clone(e.journal), maps.Clone(s.answers)}
		return nil
	}
	backup, lost := e.backup, len(e.journal)-len(e.backup.journal)
	s.restores.Add(1)
	s.advance("restored", func(next *state) { next.rows, next.processed = backup.rows, backup.processed })
	e.MustRefetch() // which ends the long polls
	e.backup, e.journal, s.answers = nil, nil, backup.answers
	err := e.start()
	for _, rows := range backup.journal {
		if err == nil {
			_, err = e.write(rows[0], rows[1])
		}
	}
	// A real server soon passes the IDs of the transactions that it has lost, which clients may be waiting for.
	s.inFlight.Go(func() {
		s.sleep(8 * time.Second)
		s.note("server", "uses up %d transaction IDs", lost)
		for range lost {
			_, err := e.write(table{}, table{})
			s.fail(err)
		}
	})
	return err
}

// Now and After time the long polls, so that no two end at one instant.
func (e *electricServer) Now() time.Time { return time.Now() }

func (e *electricServer) After(d time.Duration) <-chan time.Time { return time.After(e.sim.reserve(d)) }

func (e *electricServer) source(l *life) source.Source {
	modes := map[World]source.Mode{Electric: source.Eager, ElectricOnDemand: source.OnDemand, ElectricProgressive: source.Progressive}
	return electric.Shape{URL: serverURL, Table: collection, Where: nth(l.version, "", "n >= 0"), Mode: modes[e.sim.World]}
}

func (e *electricServer) write(before, after table) (uint64, error) {
	e.journal = append(e.journal, [2]table{before, after})
	return e.Transact(func(tx *electrictest.Tx) {
		for i, r := range after {
			columns := electrictest.Row{"id": r.ID, "g": r.Group, "n": r.N, "ref": r.Ref, "writer": r.By, "title": r.Title, "tags": r.Tags[:]}
			switch {
			case r == before[i]:
			case r.ID == "":
				tx.Delete(collection, key(i))
			case before[i].ID == "":
				tx.Insert(collection, columns)
			default:
				tx.Update(collection, columns, r.ID)
			}
		}
	})
}

func (e *electricServer) undergo(step Step) error {
	switch step.Kind {
	case Reset:
		e.journal = append(e.journal, [2]table{}) // it takes a transaction ID, which a backup must have used too
		e.MustRefetch()
	case Restore:
		return e.restore()
	case Lag:
		e.sim.lagFor(step, e.Lag())
	default:
	}
	return nil
}

func (e *electricServer) startsOver(r *http.Request, _ []byte) bool {
	offset := r.URL.Query().Get("offset")
	return offset == "-1" || offset == "now"
}

func (e *electricServer) close() error { return nil }
