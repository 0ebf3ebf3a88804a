package outbox

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/storage/admit"
)

// A server skips a mutation whose client and number it has had before. A file can be copied at
// any moment, so the file must not hand out the next number: both copies would hand out the
// same. Numbers come from an Author in memory instead, under a client that nobody else uses.
// What was pending at the copy has one number in both, and is applied once.
//
// A process can be cloned with that memory too. So an Author gives up its client at either sign of
// that: a pause of the process, or a number at the server that it has not handed out.

const (
	// clientLife keeps a client in use far younger than any that a server would forget.
	clientLife = 24 * time.Hour
	// After a server has forgotten a client, new ones show no age for this long. This machine's
	// clock may be why.
	agelessFor = 30 * 24 * time.Hour
	// keptClients bounds an outbox's clients that can go on. The author of another starts anew.
	keptClients = 64
	// A longer gap between two pulses is a pause, in which the process may have been cloned.
	longestGap = 5 * time.Second
)

// An Author numbers the mutations that one opening of the file makes. Except for [Author.Pulse] it
// is used only under the write lock. The zero value is ready.
type Author struct {
	clients  map[int64]client // by outbox
	outboxes map[string]int64 // of those clients, by name

	mu     sync.Mutex
	pulse  time.Time
	pauses int
}

type client struct {
	name   string
	number int64 // of its last mutation
	began  wall.Time
	pauses int // the author's, when it began
}

// Pulse says that the process is running. It returns how many pauses there have been.
func (a *Author) Pulse(now time.Time) (pauses int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if now.Sub(a.pulse).Abs() > longestGap {
		a.pauses++
	}
	a.pulse = now
	return a.pauses
}

// Heed gives up each client whose numbers the server has used further than the author has, and reports
// whether there was one. A clone has made those, so the client's mutations may have been skipped.
func (a *Author) Heed(tx admit.Admission, f Findings) (outrun bool, err error) {
	for _, name := range slices.Sorted(maps.Keys(f.Applied)) {
		id, own := a.outboxes[name]
		if !own || f.Applied[name] <= a.clients[id].number {
			continue
		}
		b, found, err := find(tx, tx.Now(), `id = ?`, id)
		if err == nil && found {
			outrun, err = true, b.giveUp(a.clients[id])
		}
		if err != nil {
			return false, err
		}
	}
	return outrun, nil
}

func (b Box) giveUp(c client) error {
	if _, err := b.tx.Exec(`DELETE FROM clients WHERE outbox = ? AND name = ?`, b.ID, c.name); err != nil {
		return err
	}
	return b.doubt(c.name, c.number, "a clone of this process has used the same numbers, so the server may have skipped it")
}

// current returns the author's client, which is new unless the file agrees on its last number.
// It does not after a rollback, or if the file has been restored meanwhile. It is new after a pause too.
func (a *Author) current(b Box) (client, error) {
	c := a.clients[b.ID]
	agrees, err := b.tx.Scan(nil, `SELECT 1 FROM clients WHERE outbox = ? AND name = ? AND number = ?`, b.ID, c.name, c.number)
	pauses := a.Pulse(b.now)
	if err != nil || agrees && c.pauses == pauses && b.now.Sub(c.began.Time) < clientLife {
		return c, err
	}
	born := b.now
	if b.ForgottenAt.Within(agelessFor, b.now) {
		born = time.Time{}
	}
	if a.outboxes == nil {
		a.clients, a.outboxes = map[int64]client{}, map[string]int64{}
	}
	delete(a.outboxes, c.name)
	c = client{name: wire.NewClient(born), began: wall.At(b.now), pauses: pauses}
	a.clients[b.ID], a.outboxes[c.name] = c, b.ID
	if _, err := b.tx.Exec(`INSERT INTO clients (outbox, name, number) VALUES (?, ?, 0)`, b.ID, c.name); err != nil {
		return c, err
	}
	_, err = b.tx.Exec(`DELETE FROM clients WHERE id IN (SELECT id FROM clients WHERE outbox = ? ORDER BY id DESC LIMIT -1 OFFSET ?)`, b.ID, keptClients)
	return c, err
}

func (a *Author) next(b Box) (name string, number int64, err error) {
	c, err := a.current(b)
	if err != nil {
		return "", 0, err
	}
	c.number++
	a.clients[b.ID] = c
	_, err = b.tx.Exec(`UPDATE clients SET number = ? WHERE outbox = ? AND name = ?`, c.number, b.ID, c.name)
	return c.name, c.number, err
}

// Inherited reports whether a mutation was numbered by the file itself, in format 1. Another copy
// of that file may have given its number to another mutation.
func (b Box) Inherited(m Mutation) bool { return m.Client == b.Name }

// Introduce has pulls ask about a client from now on. Its first push waits for one of those.
func (b Box) Introduce(client string) error {
	// What earlier clients made is with the server, but a generation that lags would never hear so.
	if _, err := b.byFetch(`state = 'seen' AND proof != 'fetch'`); err != nil {
		return err
	}
	if _, err := b.tx.Exec(`UPDATE outboxes SET sending = ?, unheard = accepted + 1 WHERE id = ?`, client, b.ID); err != nil {
		return err
	}
	return b.askFetch()
}

// Expect has pulls ask about an author's client from the start, which spares its first push the
// wait of [Box.Introduce]. It does nothing while a mutation is live or another run may be pulling.
func (b Box) Expect(by *Author, claimID string) error {
	busy, err := b.tx.Scan(nil, `SELECT 1 FROM mutations WHERE outbox = ? AND `+live+` UNION ALL
		SELECT 1 FROM claims JOIN generations USING (physical_id) WHERE collection = ? AND scope = ? AND id != ? LIMIT 1`,
		b.ID, b.Collection, b.Scope, claimID)
	if busy || err != nil {
		return err
	}
	c, err := by.current(b)
	if err == nil {
		_, err = b.tx.Exec(`UPDATE outboxes SET sending = ?, unheard = 0 WHERE id = ?`, c.name, b.ID)
	}
	return err
}

// Forget gives the outbox and its clients new names, unless it is no longer called name. The
// mutations that the old server may have applied become doubtful, and every generation starts
// over, since its token is of that server too.
func (b Box) Forget(name, reason string) error {
	if name != b.Name {
		return nil
	}
	_, err := b.tx.Exec(`UPDATE outboxes SET name = ?, sending = '', unheard = 0, forgotten_at = ? WHERE id = ?`, successor(name, 0), wall.At(b.now), b.ID)
	if err != nil {
		return err
	}
	if _, err := b.tx.Exec(`DELETE FROM clients WHERE outbox = ?`, b.ID); err != nil {
		return err
	}
	if err := b.withdraw(Doubtful, Refusal{Reason: reason}, unconfirmed+` AND attempted`); err != nil {
		return err
	}
	// Numbers of the old clients prove nothing now, but each generation is about to reload.
	if _, err := b.byFetch(`true`); err != nil {
		return err
	}
	if err := b.renameClients(); err != nil {
		return err
	}
	return b.ask(true)
}

// renameClients numbers each client's pending mutations from 1 again. None has been attempted.
func (b Box) renameClients() error {
	var clients []struct {
		Client string
		First  int64
	}
	err := b.tx.Select(&clients, `SELECT client, min(number) AS first FROM mutations WHERE outbox = ? AND state = 'pending' GROUP BY client`, b.ID)
	for _, c := range clients {
		if err == nil {
			_, err = b.tx.Exec(`UPDATE mutations SET client = ?, number = number - ? + 1 WHERE outbox = ? AND `+unconfirmed+` AND client = ?`,
				wire.RenameClient(c.Client, successor(c.Client, c.First)), c.First, b.ID, c.Client)
		}
	}
	return err
}

// successor returns the name that replaces another from a number on. Every copy of the file
// finds the same, so what they share is still applied once.
func successor(name string, from int64) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%d", name, from))
	return base32.StdEncoding.EncodeToString(sum[:])[:26]
}
