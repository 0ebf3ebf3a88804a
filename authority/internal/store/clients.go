package store

import (
	"bytes"
	"crypto/sha256"
	"database/sql"
	"errors"
	"time"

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

// A Group is what the store remembers of a client group.
type Group struct {
	owner []byte
	// Every client that it has forgotten was born in this span, which is empty if there is none.
	forgottenFrom, forgottenThrough sql.NullInt64
}

// MayHaveForgotten reports whether the group may once have had a client that it now lacks.
func (g Group) MayHaveForgotten(client string) bool {
	born, shown := wire.ClientBorn(client)
	return shown && g.forgottenFrom.Valid && !born.Before(time.Unix(0, g.forgottenFrom.Int64)) && !born.After(time.Unix(0, g.forgottenThrough.Int64))
}

// digest keeps a user's name out of the store, since an app may use a token as one.
func digest(user string) []byte {
	sum := sha256.Sum256([]byte(user))
	return sum[:]
}

// addRefusals stores some of a group's refusals.
func (tx *Tx) addRefusals(group string, refusals []wire.Refusal) error {
	id := []byte(group)
	var number int64
	if _, err := tx.get(`SELECT coalesce(max(number), 0) FROM claimcache_refusals WHERE group_id = ?`, []any{id}, &number); err != nil {
		return err
	}
	var values []any
	for _, r := range refusals {
		number++
		values = append(values, id, number, tx.Next(), []byte(r.ClientID), r.ID, []byte(r.Reason), []byte(r.Code))
	}
	err := tx.insert(`INSERT INTO claimcache_refusals (group_id, number, version, client, mutation, reason, code) VALUES %s`, 7, values)
	if err != nil || number <= wire.Refusals {
		return err
	}
	return tx.dropRefusals(id, number-wire.Refusals)
}

// dropRefusals deletes a group's refusals up to a number. Each of their clients keeps a note of
// the last, or a refusal would pass for a confirmation.
func (tx *Tx) dropRefusals(group []byte, through int64) error {
	err := tx.Exec(`UPDATE claimcache_clients SET unexplained = dropped.mutation, unexplained_version = dropped.version
		FROM (SELECT client, max(mutation) AS mutation, max(version) AS version FROM claimcache_refusals
			WHERE group_id = ? AND number <= ? GROUP BY client) AS dropped
		WHERE group_id = ? AND id = dropped.client`, group, through, group)
	if err != nil {
		return err
	}
	return tx.Exec(`DELETE FROM claimcache_refusals WHERE group_id = ? AND number <= ?`, group, through)
}

// Advanced reports whether one of a group's clients has advanced after a version.
func (tx *Tx) Advanced(group string, since int64) (bool, error) {
	return tx.get(`SELECT version FROM claimcache_clients WHERE group_id = ? AND version > ? LIMIT 1`, []any{[]byte(group), since}, new(int64))
}

// Progress returns what a [Ledger] has stored for a group after a version. It reads only the
// clients that have advanced since.
func (tx *Tx) Progress(group string, since int64) (wire.Progress, error) {
	p := wire.Progress{LastMutationIDChanges: map[string]int64{}, Unexplained: map[string]int64{}}
	args := []any{[]byte(group), since}
	var client string
	var last, unexplained, version int64
	err := tx.each(`SELECT id, mutation, unexplained, unexplained_version FROM claimcache_clients WHERE group_id = ? AND version > ? ORDER BY version`, args,
		[]any{&client, &last, &unexplained, &version}, func() error {
			p.LastMutationIDChanges[client] = last
			if unexplained > 0 && version > since {
				p.Unexplained[client] = unexplained
			}
			return nil
		})
	if err != nil || len(p.LastMutationIDChanges) == 0 {
		return p, err
	}
	p.Refusals, err = tx.Refusals(group, since)
	return p, err
}

// Refusals returns those that are kept for a group, and were made after a version.
func (tx *Tx) Refusals(group string, since int64) (refusals []wire.Refusal, err error) {
	var r wire.Refusal
	var code sql.NullString
	err = tx.each(`SELECT client, mutation, reason, code FROM claimcache_refusals WHERE group_id = ? AND version > ? ORDER BY version, number`, []any{[]byte(group), since},
		[]any{&r.ClientID, &r.ID, &r.Reason, &code}, func() error {
			r.Code = code.String
			refusals = append(refusals, r)
			return nil
		})
	return refusals, err
}

// Unexplained returns the last of a client's mutations whose refusal may have been dropped, or 0.
func (tx *Tx) Unexplained(c Client) (id int64, err error) {
	_, err = tx.get(`SELECT unexplained FROM claimcache_clients WHERE group_id = ? AND id = ?`, []any{[]byte(c.Group), []byte(c.ID)}, &id)
	return id, err
}
