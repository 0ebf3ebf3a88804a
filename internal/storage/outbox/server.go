package outbox

import (
	"fmt"
	"slices"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// A Server says which outbox a run's generation shows.
type Server struct {
	Name string
	// User ends the name, and the identities too, if the source has a secret. See [Server.For].
	User string
	// Of returns the server of an identity. Format 1 named each outbox by an identity.
	Of func(identity string) string
}

// Attach makes a generation show the outbox of a server, with the mutations that were made
// before it. With the zero server it keeps the outbox that it has.
func Attach(tx sqlite.Querier, g generation.Generation, server Server, now time.Time) error {
	v, err := store.ViewerOf(tx, g.PhysicalID)
	if err == nil && server.Name != "" && v.Server != server.Name {
		err = reattach(tx, g, server, now)
	}
	if err != nil {
		return err
	}
	b, found, err := Of(tx, g.PhysicalID, now)
	if !found {
		return err
	}
	return b.show(g.PhysicalID)
}

func reattach(tx sqlite.Querier, g generation.Generation, server Server, now time.Time) error {
	if err := adopt(tx, g, server, now); err != nil {
		return err
	}
	v, err := store.ViewerOf(tx, g.PhysicalID)
	if err != nil || v.Server == server.Name {
		return err
	}
	for _, table := range []string{"reads", "stale"} {
		if _, err := tx.Exec(`DELETE FROM `+table+` WHERE generation = ?`, g.Number); err != nil {
			return err
		}
	}
	return v.Attach(server.Name)
}

// adopt gives a server that has no outbox the one that was named by an identity of that server.
// Of several it takes the generation's own, or else that with the newest mutation. The mutations
// of the rest were made under other names at the server, and are left for the app to move.
func adopt(tx sqlite.Querier, g generation.Generation, server Server, now time.Time) error {
	all, err := boxes(tx, now, `collection = ? AND scope = ?
		ORDER BY server = ? DESC, server = ? DESC, (SELECT max(id) FROM mutations WHERE outbox = outboxes.id AND `+kept+`) DESC, id DESC`,
		g.Collection, g.Scope, server.Name, g.Identity)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(all, func(b Box) bool { return server.has(b.Server) })
	if i < 0 || all[i].Server == server.Name {
		return nil
	}
	if _, err := tx.Exec(`UPDATE outboxes SET server = ? WHERE id = ?`, server.Name, all[i].ID); err != nil {
		return err
	}
	return store.RenameServer(tx, g.Collection, g.Scope, all[i].Server, server.Name)
}

// Stranded counts the unconfirmed mutations of a collection that were made for any other server.
func Stranded(tx sqlite.Querier, collection, scope, server string) (n int, err error) {
	_, err = tx.Scan([]any{&n}, `SELECT coalesce(sum(n), 0) FROM outboxes JOIN tallies ON outbox = id
		WHERE collection = ? AND scope = ? AND server != ? AND `+unconfirmed+` AND NOT void`, collection, scope, server)
	return n, err
}

// InUse reports whether the outbox is that of the head which a source has claimed last, or of
// any generation that is claimed now. The mutations of any other are stranded.
func (b Box) InUse() (bool, error) {
	return b.tx.Scan(nil, `SELECT 1 FROM generations WHERE collection = ?1 AND scope = ?2 AND server = ?3
		AND (physical_id IN (SELECT physical_id FROM claims) OR opened = (SELECT max(opened) FROM generations WHERE collection = ?1 AND scope = ?2))
		UNION ALL SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM generations WHERE collection = ?1 AND scope = ?2)`, b.Collection, b.Scope, b.Server)
}

// Take moves a mutation that was made for another server to the end of this outbox.
func (b Box) Take(by *Author, id int64) (newID int64, err error) {
	m, from, err := Get(b.tx, id, b.now)
	switch {
	case err != nil:
		return 0, err
	case from.Collection != b.Collection || from.Scope != b.Scope:
		return 0, fmt.Errorf("%w: it is of another collection or scope", ErrState)
	case from.ID == b.ID:
		return 0, fmt.Errorf("%w: it was made for this server already", ErrState)
	}
	set, err := from.completeSet("")
	if err != nil {
		return 0, err
	}
	effects, err := from.effects(set, id)
	if err != nil {
		return 0, err
	}
	if err := from.Discard(m); err != nil {
		return 0, err
	}
	if m.State != Pending && m.State != Accepted { // otherwise its key keeps one server, under two names, from applying it twice
		m.Key = ""
	}
	m.Reads = true
	return b.Enqueue(by, m, Trial{Effects: effects})
}
