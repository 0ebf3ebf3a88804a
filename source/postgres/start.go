package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/source"
)

// attach makes the stream go on from the step's token.
func (s *step) attach(ctx context.Context) error {
	if s.stream != nil && s.stream.slot == s.at.Slot && s.stream.backlog.rewind(s.at.resume()) {
		s.at.noteBoot(s.stream.boot) // the step that started the stream may not have been committed
		return nil
	}
	if s.stream != nil {
		s.stream.close()
		s.stream = nil
		if s.view == nil {
			s.dropLinks() // whatever ended the stream has probably ended them too
		}
	}
	switch {
	case !s.at.Kept:
		return &restart{reason: "its slot was temporary"}
	case ownerOfSlot(s.at.Slot) != s.owner:
		return &restart{reason: "its slot belongs to the file that this one was copied from"}
	}
	return s.resume(ctx)
}

// resume starts a stream on the token's kept slot.
func (s *step) resume(ctx context.Context) error {
	settings, tables, err := s.survey(ctx)
	if err := s.recognize(settings, tables, err); err != nil {
		return err
	}
	r, err := s.dialReplicator(ctx)
	if err != nil {
		return err
	}
	defer r.close()
	if !r.continues(&s.at) {
		return diverged()
	}
	if err := s.guard(ctx, r); err != nil {
		return err
	}
	// An earlier leader on this machine may have frozen, or its end may not have reached the server.
	// A holder elsewhere may be a clone of the whole disk, which is left its slot.
	_, err = s.control.conn.Exec(ctx, `SELECT pg_terminate_backend(pid, 5000) FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
		WHERE slot_name = $1 AND usename = session_user AND application_name = current_setting('application_name')`, s.at.Slot)
	if err != nil {
		return err
	}
	s.leaves = true
	err = r.start(ctx, &s.at, min(s.at.resume(), s.at.Last.Commit))
	if hasCode(err, undefinedObject, wrongState) {
		return &restart{reason: "its slot is lost or taken: " + err.Error()}
	} else if err != nil {
		return err
	}

	// Only now can nobody else move the slot. The server would skip ahead to where it is, without a word.
	var confirmed lsn
	err = s.control.conn.QueryRow(ctx, `SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = $1`, s.at.Slot).Scan(&confirmed)
	if err != nil {
		return err
	}
	s.at.noteBoot(r.boot)
	s.stream, r.conn = s.follow(r.conn, &s.at, confirmed, tables), nil
	s.checkedAt = wall.Time{}
	if confirmed > s.at.resume() {
		return &restart{reason: "its slot has gone further than the file, which may have been restored"}
	}
	return nil
}

// recognize takes the result of describing the server, and fails unless the token is good for that.
func (s *step) recognize(settings settings, tables catalog, err error) error {
	_, described := errors.AsType[unfitTable](err)
	switch {
	case described:
		// Starting over reports it, after dropping a publication that may be making updates fail.
		return &restart{reason: err.Error()}
	case err != nil:
		return err
	case settings.check() != nil, s.at.Kept && !s.keeps(settings):
		return &restart{reason: "the settings have changed"}
	case tables.digests(s.at.Publication).Schema != s.at.Schema:
		return errSchema()
	}
	return nil
}

func errSchema() error { return &restart{reason: "a table or the publication has changed"} }

// startOver replaces the slot, and the rows by those of the new slot's snapshot.
func (s *step) startOver(ctx context.Context, why *restart) error {
	if why.reason != "" {
		s.env.Logger.InfoContext(ctx, "postgres: reading the tables again", "reason", why.reason)
	}
	s.disconnect()
	s.doubts.Close()
	if _, err := s.control.get(ctx); err != nil {
		return err
	}
	s.tidy(ctx, "")
	// Until the slot is in use, only this lock keeps a sweep from taking it and the publication.
	sql, err := s.control.get(ctx)
	if err == nil {
		_, err = sql.Exec(ctx, "SELECT pg_advisory_lock_shared($1)", lockOf(s.owner))
	}
	if err == nil {
		err = s.begin(ctx, why)
	}
	if err == nil {
		_, err = sql.Exec(ctx, "SELECT pg_advisory_unlock_all()")
	}
	if err == nil {
		err = s.readTables(ctx)
	}
	if err == nil {
		err = s.closeView(ctx)
	}
	if err != nil {
		s.disconnect()
	}
	return err
}

// begin makes a slot, starts its stream, and opens the view that the stream goes on from.
func (s *step) begin(ctx context.Context, why *restart) error {
	settings, tables, err := s.survey(ctx)
	if err != nil {
		return err
	}
	r, err := s.dialReplicator(ctx)
	if err != nil {
		return err
	}
	defer r.close()

	// A server that has started again without a kept slot may have been restored from a backup.
	s.diverged = s.diverged || why.diverged || !r.continues(&s.at)
	sameHistory := !s.diverged && (!s.at.Kept || r.boot == s.at.Boot)
	if err := s.replaceRows(ctx, sameHistory); err != nil {
		return err
	}
	at := token{Server: r.server, Boot: r.boot, Slot: newSlot(s.owner), Kept: s.keeps(settings)}
	s.leaves = true
	if err := s.guard(ctx, r); err != nil {
		return err
	}
	at.Publication, err = s.publish(ctx, settings, tables)
	if err != nil {
		return err
	}
	snapshot, err := r.createSlot(ctx, &at)
	if err != nil {
		return err
	}
	v, err := s.importView(ctx, snapshot)
	if err != nil {
		return err
	}
	if len(v.tables.outside(at.Publication)) > 0 {
		return errSchema()
	}
	// Starting now, and not after the rows, lets the server time out a client that freezes meanwhile.
	if err := r.start(ctx, &at, at.Reached); err != nil {
		return err
	}
	s.stream, r.conn = s.follow(r.conn, &at, at.Reached, v.tables), nil
	s.stream.trusted = true

	present, err := s.present(ctx)
	if err != nil {
		return err
	}
	at.digests, at.Unseen = v.tables.digests(at.Publication), v.snapshot.beyond(present)
	s.at = at
	return nil
}

// replaceRows tells the engine that the rows will be read again. If they are of the same history,
// most are probably unchanged, and it only compares them.
func (s *step) replaceRows(ctx context.Context, sameHistory bool) error {
	if sameHistory && s.database.Mode != source.OnDemand {
		return s.w.Replace(ctx)
	}
	return s.w.Reset(ctx)
}

// createSlot makes the token's slot, and returns the name of a snapshot that has exactly the
// transactions before the slot's first. It waits for those that are writing.
func (r *replicator) createSlot(ctx context.Context, at *token) (snapshot string, err error) {
	options := pglogrepl.CreateReplicationSlotOptions{Temporary: !at.Kept, SnapshotAction: "EXPORT_SNAPSHOT"}
	slot, err := pglogrepl.CreateReplicationSlot(ctx, r.conn, at.Slot, "pgoutput", options)
	if hasCode(err, noFreeSlot) {
		return "", setupError("every replication slot is taken; drop one that pg_replication_slots shows to be abandoned, or restart the server with more",
			"ALTER SYSTEM SET max_replication_slots = <a higher number>")
	} else if err != nil {
		return "", err
	}
	at.Reached, err = pglogrepl.ParseLSN(slot.ConsistentPoint)
	return slot.SnapshotName, err
}

// importView opens a view on an exported snapshot. It locks every table at once, since one that
// was truncated after the snapshot would read as empty, however long the others take.
func (s *step) importView(ctx context.Context, snapshot string) (*view, error) {
	v, err := s.beginView(ctx, fmt.Sprintf("; SET TRANSACTION SNAPSHOT '%s'", strings.ReplaceAll(snapshot, "'", "''")))
	if err == nil {
		v.tables, err = s.describe(ctx, v.sql)
	}
	if err != nil {
		return nil, err
	}
	for _, t := range v.tables {
		if _, err := v.sql.Exec(ctx, "SELECT FROM "+t.sqlName()+" LIMIT 0", pgx.QueryExecModeExec); err != nil {
			return nil, err
		}
	}
	return v, nil
}
