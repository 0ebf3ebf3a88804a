package postgres

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/claimcache/claimcache/source"
)

// One generation of one file is an owner. Its name is that of its publication, and begins those of
// its slots. Each new slot has a new name, so a token can never be taken for another slot's.
//
// A publication is needed while its owner has a slot or holds its advisory lock. Any client can
// tell that, and can tell that an invalidated slot is of no use. Only a client of the same file can
// tell that a sound slot is no longer needed.

const ownerPattern = `^claimcache_[0-9a-f]{16}_[0-9a-f]{16}`

var (
	ownerName = regexp.MustCompile(ownerPattern + `$`)
	slotName  = regexp.MustCompile(ownerPattern + `_[a-z0-9]{8}$`)
)

func prefixOf(file string) string {
	return fmt.Sprintf("claimcache_%.8x_", sha256.Sum256([]byte(file)))
}

func ownerOf(file, generation string) string {
	return fmt.Sprintf("%s%.8x", prefixOf(file), sha256.Sum256([]byte(generation)))
}

func newSlot(owner string) string { return owner + "_" + strings.ToLower(rand.Text()[:8]) }

func ownerOfSlot(slot string) string { return slot[:strings.LastIndex(slot, "_")] }

func lockOf(owner string) int64 {
	sum := sha256.Sum256([]byte(owner))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// A File is an open cache file. A *cache.DB is one.
type File interface {
	Inventory(ctx context.Context) (source.Inventory, error)
}

// Clean removes from the database at url the slots and publications that file no longer needs, as
// after a collection has been dropped. It returns how many it has removed.
func Clean(ctx context.Context, url string, file File) (removed int, err error) {
	config, err := parseURL(url)
	if err != nil {
		return 0, fmt.Errorf("postgres: %w", err)
	}
	control := link{config: config}
	defer control.close()
	s := sweeper{file: file, stale: func(string) bool { return false }, insists: true}
	s.sql, err = control.get(ctx)
	if err == nil {
		err = s.sweep(ctx)
	}
	if err != nil {
		return s.removed, fmt.Errorf("postgres: %w", err)
	}
	return s.removed, nil
}

// CleanSQL returns the statements that remove what a server keeps for one generation, for when
// [Clean] cannot connect. file is the [source.Inventory.File], and generation a physical ID.
func CleanSQL(file, generation string) string {
	return fmt.Sprintf("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE starts_with(slot_name, '%s_');\n"+
		"DROP PUBLICATION IF EXISTS %[1]s;", ownerOf(file, generation))
}

// A sweeper removes the slots and publications of one database that nothing needs.
type sweeper struct {
	sql   *pgx.Conn
	file  File
	stale func(slot string) bool // of a generation that is needed
	// insists has it end the connections of the file's unneeded generations, and wait for their locks.
	insists bool
	removed int
}

// A leftover is a slot or a publication.
type leftover struct {
	Name   string
	IsSlot bool
	// Anyones says that any client may remove it: an invalidated slot, or a publication that the user may drop.
	Anyones bool
}

func (s *sweeper) sweep(ctx context.Context) error {
	rows, _ := s.sql.Query(ctx, `
		SELECT slot_name, true, coalesce(wal_status = 'lost', false) FROM pg_replication_slots WHERE database = current_database() AND slot_name ~ $1
		UNION ALL SELECT pubname, false, pg_has_role(pubowner, 'USAGE') FROM pg_publication WHERE pubname ~ $2
		ORDER BY 2 DESC`, slotName.String(), ownerName.String())
	found, err := pgx.CollectRows(rows, pgx.RowToStructByPos[leftover])
	if err != nil {
		return err
	}
	// The file is read second, so that it has every generation that had made something by then.
	inventory, err := s.file.Inventory(ctx)
	if err != nil {
		return err
	}
	staying := map[string]bool{} // the owners of the slots that are left; those come first
	var errs []error
	for _, l := range found {
		owner := l.Name
		if l.IsSlot {
			owner = ownerOfSlot(l.Name)
		}
		abandoned := strings.HasPrefix(owner, prefixOf(inventory.File)) &&
			!slices.ContainsFunc(inventory.Needed, func(generation string) bool { return ownerOf(inventory.File, generation) == owner })
		switch {
		case l.IsSlot && !abandoned && !l.Anyones && !s.stale(l.Name):
			staying[owner] = true
		case l.IsSlot, !staying[owner] && (abandoned || l.Anyones):
			errs = append(errs, s.remove(ctx, l, owner, s.insists && abandoned))
		}
	}
	return errors.Join(errs...)
}

// remove looks again under the owner's lock, and leaves what has come into use.
func (s *sweeper) remove(ctx context.Context, l leftover, owner string, insist bool) error {
	lock := "SELECT pg_try_advisory_xact_lock($1)"
	if insist {
		lock = "SELECT true FROM pg_advisory_xact_lock($1)"
	}
	return pgx.BeginFunc(ctx, s.sql, func(tx pgx.Tx) error {
		var locked bool
		if err := tx.QueryRow(ctx, lock, lockOf(owner)).Scan(&locked); err != nil || !locked {
			return err
		}
		if l.IsSlot {
			return s.dropSlot(ctx, tx, l.Name, insist)
		}
		var unused bool
		err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1)
			AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE starts_with(slot_name, $1))`, owner).Scan(&unused)
		if err != nil || !unused {
			return err
		}
		if _, err = tx.Exec(ctx, dropPublicationSQL(owner)); err == nil {
			s.removed++
		}
		return err
	})
}

func (s *sweeper) dropSlot(ctx context.Context, tx pgx.Tx, slot string, insist bool) error {
	if insist {
		_, err := tx.Exec(ctx, `SELECT pg_terminate_backend(active_pid, 30000) FROM pg_replication_slots WHERE slot_name = $1 AND active`, slot)
		if err != nil {
			return err
		}
	}
	// A slot that is still in use makes one who insists fail.
	dropped, err := tx.Exec(ctx, `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1 AND ($2 OR NOT active)`, slot, insist)
	s.removed += int(dropped.RowsAffected())
	return err
}
