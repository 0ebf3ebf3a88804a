package outbox

import (
	"errors"
	"math"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/source"
)

// A Proof is what will show that an attempted mutation has come back from the source.
//
// The law is NoFalseConfirm: a mutation is confirmed only on its protocol's own proof that the
// server processed that very mutation. The passing of time is none.
type Proof string

// The proofs.
const (
	ByNumber      Proof = "number"      // a pull says how far the server has got with its client
	ByTransaction Proof = "transaction" // its server transaction is visible
	ByMatch       Proof = "match"       // the app's function knows its change
	ByFetch       Proof = "fetch"       // a fetch that began after its acceptance commits
)

// Findings are what one commit of the source shows about mutations.
type Findings struct {
	Fetched int64 // the outbox's Accepted when a fetch that did not wait began
	Matched int64 // the ID of a mutation whose change is in the commit
	// Restarted says that the server may have lost what it has accepted, so no receipt is good any more.
	Restarted bool

	Name        string           // of the outbox when the pull began; the rest is void under another
	Applied     map[string]int64 // by client, the last number that the server has used up
	Unexplained map[string]int64 // and the last of which it no longer knows whether it refused it
	Refused     []source.Refusal // each with its client
}

// A verdict is what findings say of one mutation.
type verdict int

const (
	unproven     verdict = iota // and so is every later one
	unprovenYet                 // but a later one may vouch for it
	provenAlone                 // if every earlier one is
	provenInTurn                // and so is every earlier one, since the server had those first
)

// judge says what findings show of a mutation. arrived says that its transaction is visible.
func (f Findings) judge(m Mutation, arrived bool) verdict {
	switch {
	case m.ID == f.Matched, arrived:
		return provenInTurn
	case m.Proof == ByFetch && m.AwaitedFetch <= f.Fetched:
		return provenAlone
	case m.Waiver == NoWaiver || m.Waiver == Held || m.Void:
		if m.Number > 0 && m.Number <= f.Applied[m.Client] {
			return provenAlone
		}
	}
	if m.State == Pending || m.Proof == ByNumber {
		return unproven
	}
	return unprovenYet
}

var errUnproven = errors.New("no later mutation is proven")

// proven returns the last mutation that the generation is known to reflect.
func (v viewer) proven(f Findings) (through int64, err error) {
	through, unbroken := v.Seen, true
	err = v.box.tx.Each(`SELECT id, client, number, state, proof, awaited_transaction, awaited_fetch, waiver, void
		FROM mutations INDEXED BY mutations_live WHERE outbox = ? AND `+live+` AND id > ? ORDER BY id`, []any{v.box.ID, v.Seen}, func(row sqlite.Row) error {
		var m Mutation
		var void int
		err := row.Scan(&m.ID, &m.Client, &m.Number, (*string)(&m.State), (*string)(&m.Proof), &m.AwaitedTransaction, &m.AwaitedFetch,
			(*string)(&m.Waiver), &void)
		m.Void = void != 0
		arrived := false
		if err == nil && m.Proof == ByTransaction {
			arrived, err = v.HasTransaction(uint64(m.AwaitedTransaction), m.ID)
		}
		switch verdict := f.judge(m, arrived); {
		case err != nil:
			return err
		case verdict == unproven:
			return errUnproven
		case verdict == provenInTurn, verdict == provenAlone && unbroken:
			through, unbroken = m.ID, true
		default:
			unbroken = false
		}
		return nil
	})
	if errors.Is(err, errUnproven) {
		err = nil
	}
	return through, err
}

// see records that the generation's rows reflect the mutations up to an ID.
func (v viewer) see(through int64) error {
	b := v.box
	if err := v.See(through); err != nil {
		return err
	}
	for _, table := range []string{"reads", "stale"} {
		if _, err := b.tx.Exec(`DELETE FROM `+table+` WHERE mutation > ? AND mutation <= ? AND +generation = ?`, v.Seen, through, v.Number); err != nil {
			return err
		}
	}
	// Other generations may not get the same proof, such as a match, but a fetch will do.
	viewers, err := b.viewers()
	if err == nil && len(viewers) > 1 {
		_, err = b.byFetch(`proof = 'match' AND id <= ?`, through)
	}
	if err != nil {
		return err
	}
	_, err = b.tx.Exec(`UPDATE mutations INDEXED BY mutations_by_state SET state = 'seen', proof = iif(attempted, proof, 'number')
		WHERE outbox = ? AND `+unconfirmed+` AND id <= ?`, b.ID, through)
	if err != nil {
		return err
	}
	return b.clearFailure()
}

// overtaken deals with mutations that the server has applied ahead of an earlier one, which it has
// skipped. No pull may name them again, so a fetch is to confirm them once their turn has come.
// Until then they show nothing here, since the confirmed rows hold their changes already.
func (v viewer) overtaken(f Findings) error {
	b := v.box
	for client, applied := range f.Applied {
		ahead, err := b.numbered(client, 1, applied)
		for _, m := range ahead {
			if err == nil && m.Proof != ByFetch {
				err = b.Accept(m.ID, m.ID, ByFetch, 0)
			}
			if err == nil {
				err = v.hide(m.ID)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// hide takes a mutation's effects out of the generation, and has the mutators behind it run without them.
func (v viewer) hide(id int64) error {
	effects, err := v.box.effects(v.Number, id)
	if err != nil || len(effects) == 0 {
		return err
	}
	current, err := v.box.viewer(v.PhysicalID) // the commit may have made it a new overlay
	if err != nil {
		return err
	}
	return current.redo(id, []Redo{{Replay: Replay{Mutation: Mutation{ID: id}, Effects: effects}, Fate: Rerun}})
}

// Confirm records what findings show of a generation's rows as they stand.
func (b Box) Confirm(physicalID string, f Findings) error {
	c, err := b.begin(physicalID, f)
	if err != nil {
		return err
	}
	return c.End()
}

// byFetch lets the next fetch confirm the accepted mutations that a condition selects,
// and asks every generation for one.
func (b Box) byFetch(where string, args ...any) (found bool, err error) {
	n, err := b.tx.Exec(`UPDATE mutations SET proof = 'fetch', accepted_at = ?, awaited_fetch = (SELECT accepted + 1 FROM outboxes WHERE id = outbox)
		WHERE outbox = ? AND state IN ('accepted', 'seen') AND `+where, append([]any{wall.At(b.now), b.ID}, args...)...)
	if err != nil || n == 0 {
		return false, err
	}
	return true, b.askFetch()
}

// askFetch asks every generation for a fetch that can be told from those begun earlier.
func (b Box) askFetch() error {
	if _, err := b.tx.Exec(`UPDATE outboxes SET accepted = accepted + 1 WHERE id = ?`, b.ID); err != nil {
		return err
	}
	return b.ask(false)
}

func (b Box) ask(resync bool) error {
	return b.eachViewer(func(v viewer) error { return v.Ask(resync) })
}

// retirable returns the last mutation that every claimed generation has seen.
func (b Box) retirable() (through int64, found bool, err error) {
	var first int64
	if found, err := b.tx.Scan([]any{&first}, `SELECT id FROM mutations WHERE outbox = ? AND state = 'seen' ORDER BY id LIMIT 1`, b.ID); !found {
		return 0, false, err
	}
	through = math.MaxInt64
	err = b.eachViewer(func(v viewer) error {
		if v.Claimed {
			through = min(through, v.Seen)
		}
		return nil
	})
	return through, err == nil && first <= through, err
}

// Retire deletes mutations that every claimed generation has seen. [Box.Due] tells of any that
// one step has left.
func (b Box) Retire() error {
	through, found, err := b.retirable()
	if !found {
		return err
	}
	_, err = b.tx.Scan([]any{&through}, `SELECT max(id) FROM (SELECT id FROM mutations WHERE outbox = ? AND state = 'seen' AND id <= ?
		ORDER BY id LIMIT CAST(? AS INTEGER))`, b.ID, through, mostAhead)
	if err != nil {
		return err
	}
	if err := b.removeEffects(`state = 'seen' AND id <= ?`, through); err != nil {
		return err
	}
	_, err = b.tx.Exec(`UPDATE mutations SET state = 'discarded' WHERE outbox = ? AND state = 'seen' AND id <= ? AND void`, b.ID, through)
	if err != nil {
		return err
	}
	if _, err := b.tx.Exec(`DELETE FROM mutations WHERE outbox = ? AND state = 'seen' AND id <= ?`, b.ID, through); err != nil {
		return err
	}
	return b.refresh()
}

// Seen returns the last mutation that a generation's visible rows reflect.
func (b Box) Seen(physicalID string) (int64, error) {
	v, err := b.viewer(physicalID)
	return v.Seen, err
}
