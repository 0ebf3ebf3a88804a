package watch

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/claimcache/claimcache/authority/internal/store"
)

// A round brings every interest up to the head of one snapshot. That begins after the round has
// taken its interests, so none of them is ahead of it unless the store has gone backwards.
type round struct {
	news
	hub       *Hub
	interests []*interest
	mayReview bool

	reviewed   time.Duration // how long step 3 took
	unreviewed bool          // it has left some for a later round
}

func (r *round) run(ctx context.Context) error {
	if len(r.interests) == 0 {
		return nil
	}
	err := r.hub.db.Read(ctx, r.on)
	if err != nil && ctx.Err() == nil {
		for _, in := range r.interests {
			in.matches, in.reads, in.due = nil, nil, true
			in.wake()
		}
	}
	return err
}

func (r *round) on(tx *store.Tx) error {
	head, err := tx.Head()
	if err != nil {
		return err
	}
	behind := map[store.Commit][]*interest{}
	for _, in := range r.interests {
		in.due, in.touched, in.newTable = r.pushers[in.pusher], false, false
		if in.at.Commit != head || r.doubt {
			behind[in.at.Commit] = append(behind[in.at.Commit], in)
		}
	}
	for since, interests := range behind {
		if err := r.catchUp(tx, since, interests); err != nil {
			return err
		}
	}
	for _, in := range r.interests {
		in.at.Commit = head
		in.wake()
	}
	return r.reviewRest(tx, head)
}

// catchUp is steps 1 and 2, for interests that are at one commit.
func (r *round) catchUp(tx *store.Tx, since store.Commit, interests []*interest) error {
	standing, err := tx.Standing("", "", since)
	if err != nil {
		return err
	}
	if r.doubt || standing.Lineage != store.Kept {
		return each(tx, interests, (*interest).startOver)
	}
	if err := each(tx, interests, (*interest).prepare); err != nil {
		return err
	}
	if err := scan(tx, since, interests); err != nil {
		return err
	}
	between := &past{since: since.Version}
	if err := each(tx, interests, between.reviewIfTouched); err != nil {
		return err
	}
	// A table that is new is no news by itself, but its rows may be.
	grown := slices.DeleteFunc(interests, func(in *interest) bool { return !in.newTable })
	if err := each(tx, grown, between.grow); err != nil || len(grown) == 0 {
		return err
	}
	return scan(tx, since, grown)
}

func each(tx *store.Tx, interests []*interest, step func(*interest, *store.Tx) error) error {
	for _, in := range interests {
		if err := step(in, tx); err != nil {
			return err
		}
	}
	return nil
}

func scan(tx *store.Tx, since store.Commit, interests []*interest) error {
	return tx.States(since.Version, func(row store.Row) {
		table, _ := row.Name.Split()
		fields := row.Fields()
		for _, in := range interests {
			in.see(row, table, fields)
		}
	})
}

func (in *interest) startOver(tx *store.Tx) error {
	in.due = true
	return in.startAt(tx)
}

// prepare works out a view for the first time. Its group may have advanced before the hub had it.
func (in *interest) prepare(tx *store.Tx) error {
	if in.matches != nil {
		return nil
	}
	if err := in.listTables(tx); err != nil {
		return err
	}
	changed, err := in.review(tx)
	if err != nil {
		return err
	}
	advanced, err := tx.Advanced(in.Group, in.at.Commit.Version)
	in.due = in.due || changed || advanced
	return err
}

func (p *past) reviewIfTouched(in *interest, tx *store.Tx) error {
	if !in.touched {
		return nil
	}
	in.reads = nil
	changed, err := in.review(tx)
	in.due = in.due || changed
	if err == nil && !in.due {
		in.due, err = p.mayHaveDiffered(tx, in)
	}
	return err
}

// grow adds the tables that are new to a view, once it knows whether the rest has changed.
func (p *past) grow(in *interest, tx *store.Tx) error {
	changed, err := in.review(tx)
	in.due = in.due || changed
	if err == nil {
		err = in.listTables(tx)
	}
	if err == nil {
		_, err = in.review(tx)
	}
	if err == nil && !in.due {
		in.due, err = p.mayHaveDiffered(tx, in)
	}
	return err
}

// reviewRest is step 3. It begins with the views that have waited longest.
func (r *round) reviewRest(tx *store.Tx, head store.Commit) error {
	waiting := slices.DeleteFunc(slices.Clone(r.interests), func(in *interest) bool { return in.matches == nil || in.reviewed == head })
	if r.mayReview && len(waiting) > 0 {
		slices.SortFunc(waiting, func(a, b *interest) int { return cmp.Compare(a.reviewed.Version, b.reviewed.Version) })
		for began := r.hub.clock.Now(); len(waiting) > 0 && r.reviewed < reviewFor; waiting = waiting[1:] {
			in := waiting[0]
			changed, err := in.review(tx)
			if err != nil {
				return err
			}
			in.due = changed
			in.wake()
			r.reviewed = r.hub.clock.Now().Sub(began)
		}
	}
	r.unreviewed = len(waiting) > 0
	return nil
}
