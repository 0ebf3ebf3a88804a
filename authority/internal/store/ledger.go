package store

import (
	"database/sql"
	"fmt"
	"maps"
	"slices"

	"github.com/claimcache/claimcache/internal/remote/wire"
)

// A Client is one of a group's.
type Client struct{ Group, ID string }

// A Ledger keeps the groups and clients of a write transaction in memory, so that all its pushes
// share the statements that read and write them.
type Ledger struct {
	tx       *Tx
	groups   map[string]Group // with no owner if the store lacks it
	last     map[Client]int64
	advanced map[Client]bool
	refusals map[string][]wire.Refusal // by group
}

// Ledger returns a ledger that has read some clients and their groups. It reads others as needed.
func (tx *Tx) Ledger(clients ...Client) (*Ledger, error) {
	l := &Ledger{tx, map[string]Group{}, map[Client]int64{}, map[Client]bool{}, map[string][]wire.Refusal{}}
	for some := range slices.Chunk(clients, chunk) {
		if err := l.readGroups(some...); err != nil {
			return nil, err
		}
		if err := l.readClients(some...); err != nil {
			return nil, err
		}
	}
	return l, nil
}

func (l *Ledger) readGroups(clients ...Client) error {
	args := make([]any, len(clients))
	for i, c := range clients {
		args[i], l.groups[c.Group] = []byte(c.Group), Group{}
	}
	var id string
	var g Group
	return l.tx.each(`SELECT id, owner, forgotten_from, forgotten_through FROM claimcache_groups WHERE id IN (`+repeat("?", len(args))+`)`, args,
		[]any{&id, &g.owner, &g.forgottenFrom, &g.forgottenThrough}, func() error {
			l.groups[id] = g
			return nil
		})
}

func (l *Ledger) readClients(clients ...Client) error {
	var args []any
	for _, c := range clients {
		args = append(args, []byte(c.Group), []byte(c.ID))
	}
	// The subquery makes both databases look each client up by its key.
	const lookUp = `SELECT column1, column2, (SELECT mutation FROM claimcache_clients WHERE group_id = column1 AND id = column2) FROM (VALUES %s) AS asked`
	pair := fmt.Sprintf("(CAST(? AS %[1]s), CAST(? AS %[1]s))", l.tx.db.Bytes)
	var c Client
	var last sql.NullInt64
	return l.tx.each(fmt.Sprintf(lookUp, repeat(pair, len(clients))), args, []any{&c.Group, &c.ID, &last}, func() error {
		l.last[c] = last.Int64
		return nil
	})
}

// Own gives a group to user, unless it has an owner. Another owner is [ErrForeignGroup].
func (l *Ledger) Own(user, group string) (Group, error) {
	if _, known := l.groups[group]; !known {
		if err := l.readGroups(Client{Group: group}); err != nil {
			return Group{}, err
		}
	}
	g := l.groups[group]
	if owned, err := owns(user, g.owner); err != nil || owned {
		return g, err
	}
	g.owner = digest(user)
	l.groups[group] = g
	return g, l.tx.Exec(`INSERT INTO claimcache_groups (id, owner) VALUES (?, ?)`, []byte(group), g.owner)
}

// Last returns the ID of a client's last mutation, or 0.
func (l *Ledger) Last(c Client) (id int64, err error) {
	if _, known := l.last[c]; !known {
		err = l.readClients(c)
	}
	return l.last[c], err
}

// Advance notes the last mutation IDs of some of a group's clients, and their refusals.
func (l *Ledger) Advance(group string, last map[string]int64, refusals []wire.Refusal) {
	for id, mutation := range last {
		c := Client{group, id}
		l.last[c], l.advanced[c] = mutation, true
	}
	if len(refusals) > 0 {
		l.refusals[group] = append(l.refusals[group], refusals...)
	}
}

// Save stores what [Ledger.Advance] has noted. It is the last call on l.
func (l *Ledger) Save(age Age) error {
	var values []any
	for c := range l.advanced {
		values = append(values, []byte(c.Group), []byte(c.ID), l.last[c], l.tx.Next(), age.birth(c.ID), age.Now.UnixNano())
	}
	const upsert = `INSERT INTO claimcache_clients (group_id, id, mutation, version, born_at, used_at) VALUES %s
		ON CONFLICT (group_id, id) DO UPDATE SET mutation = excluded.mutation, version = excluded.version, used_at = excluded.used_at`
	if err := l.tx.insert(upsert, 6, values); err != nil {
		return err
	}
	for _, group := range slices.Sorted(maps.Keys(l.refusals)) {
		if err := l.tx.addRefusals(group, l.refusals[group]); err != nil {
			return err
		}
	}
	return nil
}
