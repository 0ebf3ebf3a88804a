package authority

import (
	"context"
	"encoding/json"
	"errors"
	"maps"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/authority/internal/view"
	"github.com/claimcache/claimcache/internal/remote/wire"
)

var errUnowned = errors.New("the client group has no owner yet")

// A pull works out the patch from a cookie to the answers of some queries, for any protocol.
type pull struct {
	*Server
	who    Identity
	group  string
	cookie json.RawMessage
	asked  []*asked
	notes  []string // for the new cookie to keep
	renew  bool     // that must be higher, even if nothing has changed
	whole  bool     // the patch must start over, whatever the cookie
	out    patch

	ends    []wire.End
	head    store.Commit
	wanted  *view.View
	unsaved store.Parts // what the new cookie needs the store to have
}

// A patch takes the answer to a pull, in the order of its methods.
type patch interface {
	begin(cookie json.RawMessage, progress wire.Progress, ends []wire.End) error
	clear()
	put(name store.Name, value []byte) error
	delete(name store.Name, value []byte) error
}

func own(tx *store.Tx, user, group string) error {
	ledger, err := tx.Ledger()
	if err == nil {
		_, err = ledger.Own(user, group)
	}
	return err
}

func (p *pull) answer(ctx context.Context, tx *store.Tx) error {
	from, now, usable, err := p.start(tx)
	if err != nil {
		return err
	}
	if err := p.checkSynced(ctx, tx); err != nil {
		return err
	}
	wanted, err := p.view(ctx, tx)
	if err != nil {
		return err
	}
	p.head, p.wanted = now.Head, wanted
	to := cookie{
		label:  label{Era: from.Era, Version: now.Head.Version, Group: tagOf(p.group)},
		sealed: sealed{Stamp: now.Head.Stamp, User: tagOf(p.who.User), View: viewTag(wanted)},
		packed: from.packed,
	}
	samePacking := usable && from.View == to.View && !p.stale(from)
	if samePacking && from.sealed == to.sealed && from.Version == to.Version && from.Group == to.Group && !wanted.AsksAgain() && !p.renew {
		return p.out.begin(p.cookie, wire.Progress{}, nil)
	}
	if from.Version == to.Version {
		to.Step = from.Step + 1
	}
	held := wanted
	if !samePacking {
		var stored []string
		if usable && from.View != to.View {
			held, stored, err = from.unpack(tx, wanted)
			usable = err == nil
		}
		if err != nil && !errors.Is(err, view.ErrLost) {
			return err
		}
		to.packed = p.repack(wanted, from, stored)
	}

	switch next := p.cookies.write(to); {
	case !usable || from.Group != to.Group:
		err = p.confirm(tx, next, 0)
	case now.Advanced:
		err = p.confirm(tx, next, from.Version)
	default:
		err = p.out.begin(next, wire.Progress{}, p.ends)
	}
	if err != nil {
		return err
	}
	if usable {
		return view.Diff(tx, from.Version, held, wanted, p.out.put, p.out.delete)
	}
	p.out.clear()
	return view.Whole(tx, wanted, p.out.put)
}

// saveParts stores what the new cookie refers to. It comes before that is sent.
func (p *pull) saveParts(ctx context.Context) error {
	if len(p.unsaved) == 0 {
		return nil
	}
	return p.db.Write(ctx, func(tx *store.Tx) error { return tx.SaveParts(p.unsaved, p.config.Clock.Now()) })
}

// stale reports whether the parts of a cookie's view should be saved again, before they are pruned.
func (p *pull) stale(c cookie) bool {
	at, hasParts := c.saved()
	return hasParts && p.config.Clock.Now().Sub(at) > p.config.History/2
}

// repack returns a view as the next cookie has it. The old cookie's stored parts need no saving.
func (p *pull) repack(v *view.View, old cookie, stored []string) []byte {
	packed, saved := p.cookies.pack(v), p.config.Clock.Now()
	p.unsaved = maps.Clone(packed.parts)
	if len(stored) > 0 && !p.stale(old) {
		saved, _ = old.saved()
		for _, id := range stored {
			delete(p.unsaved, id)
		}
	}
	return packed.bytes(saved)
}

// view returns the rows asked for, as far as the user may see them. It gives each window its end.
func (p *pull) view(ctx context.Context, tx *store.Tx) (*view.View, error) {
	v, g := view.New(), p.guard(p.who, newReader(tx))
	g.permission = recovering(g.permission)
	if err := g.restrict(ctx, v, p.asked); err != nil {
		return nil, err
	}
	for _, note := range p.notes {
		v.Note(note)
	}
	for i, a := range p.asked {
		if a.selection != nil {
			v.Add(a.selection, a.again())
			continue
		}
		window, err := a.end(tx, v)
		if err != nil {
			return nil, err
		}
		v.Add(window, a.again())
		p.ends = append(p.ends, wire.End{Query: i, Through: window.Through})
	}
	return v, nil
}

// start returns the request's cookie, how that stands, and whether a patch can start from it.
func (p *pull) start(tx *store.Tx) (from cookie, now store.Standing, usable bool, err error) {
	from, ours := p.cookies.read(p.cookie)
	now, err = tx.Standing(p.who.User, p.group, from.commit())
	switch {
	case err != nil:
	case !now.Owned:
		err = errUnowned
	case ours && now.Lineage != store.Undone:
		usable = now.Lineage == store.Kept && from.User == tagOf(p.who.User) && !p.whole
	case from.Group == tagOf(p.group):
		err = forgotten("the server has gone backwards since it gave out this cookie")
	case from.label != label{}:
		// A stock client that starts over keeps its old cookie, and ignores any lower one.
		from.Era++
	}
	return from, now, usable, err
}

func (p *pull) confirm(tx *store.Tx, cookie json.RawMessage, since int64) error {
	progress, err := tx.Progress(p.group, since)
	if err != nil {
		return err
	}
	return p.out.begin(cookie, progress, p.ends)
}
