package store

import (
	"bytes"
	"crypto/sha256"
	"errors"

	"github.com/claimcache/claimcache/internal/remote/wire"
)

// ErrForeignGroup says that a client group belongs to another user.
var ErrForeignGroup = errors.New("the client group belongs to another user")

// owns reports whether user is a group's owner, which is nil if it has none. If someone else
// is, that is [ErrForeignGroup].
func owns(user string, owner []byte) (bool, error) {
	if owner != nil && !bytes.Equal(owner, digest(user)) {
		return false, ErrForeignGroup
	}
	return owner != nil, nil
}

// Own gives a group to user, unless it has an owner.
func (tx *Tx) Own(user, group string) error {
	var owner []byte
	if _, err := tx.get(`SELECT owner FROM claimcache_groups WHERE id = ?`, []any{[]byte(group)}, &owner); err != nil {
		return err
	}
	if owned, err := owns(user, owner); err != nil || owned {
		return err
	}
	return tx.Exec(`INSERT INTO claimcache_groups VALUES (?, ?)`, []byte(group), digest(user))
}

// digest keeps a user's name out of the store, since an app may use a token as one.
func digest(user string) []byte {
	sum := sha256.Sum256([]byte(user))
	return sum[:]
}

// LastMutation returns the ID of a client's last mutation, or 0.
func (tx *Tx) LastMutation(group, client string) (id int64, err error) {
	_, err = tx.get(`SELECT mutation FROM claimcache_clients WHERE group_id = ? AND id = ?`, []any{[]byte(group), []byte(client)}, &id)
	return id, err
}

// Advance stores the last mutation IDs of some of a group's clients, and their refusals.
func (tx *Tx) Advance(group string, last map[string]int64, refusals []wire.Refusal) error {
	id := []byte(group)
	var values []any
	for client, mutation := range last {
		values = append(values, id, []byte(client), mutation, tx.Next())
	}
	const upsert = `INSERT INTO claimcache_clients VALUES %s
		ON CONFLICT (group_id, id) DO UPDATE SET mutation = excluded.mutation, version = excluded.version`
	if err := tx.insert(upsert, 4, values); err != nil || len(refusals) == 0 {
		return err
	}

	var number int64
	if _, err := tx.get(`SELECT coalesce(max(number), 0) FROM claimcache_refusals WHERE group_id = ?`, []any{id}, &number); err != nil {
		return err
	}
	values = nil
	for _, r := range refusals {
		number++
		values = append(values, id, number, tx.Next(), []byte(r.ClientID), r.ID, []byte(r.Reason))
	}
	if err := tx.insert(`INSERT INTO claimcache_refusals VALUES %s`, 6, values); err != nil {
		return err
	}
	return tx.Exec(`DELETE FROM claimcache_refusals WHERE group_id = ? AND number <= ?`, id, number-wire.Refusals)
}

// Progress returns what [Tx.Advance] has stored for a group after a version.
func (tx *Tx) Progress(group string, since int64) (last map[string]int64, refusals []wire.Refusal, err error) {
	last = map[string]int64{}
	args := []any{[]byte(group), since}
	var r wire.Refusal
	err = tx.each(`SELECT id, mutation FROM claimcache_clients WHERE group_id = ? AND version > ?`, args,
		[]any{&r.ClientID, &r.ID}, func() error { last[r.ClientID] = r.ID; return nil })
	if err != nil || len(last) == 0 {
		return last, nil, err
	}
	err = tx.each(`SELECT client, mutation, reason FROM claimcache_refusals WHERE group_id = ? AND version > ? ORDER BY number`, args,
		[]any{&r.ClientID, &r.ID, &r.Reason}, func() error { refusals = append(refusals, r); return nil })
	return last, refusals, err
}
