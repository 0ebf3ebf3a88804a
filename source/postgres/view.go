package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// answerTimeout bounds the statements that read none of the user's rows.
const answerTimeout = 45 * time.Second

var errNoAnswer = fmt.Errorf("the server has not answered for %v, or a commit has waited that long for a synchronous standby", answerTimeout)

// A view is a read-only transaction, which sees the database as it was at one moment.
//
// What it sees is not a prefix of the log, because a transaction becomes visible some time after its
// commit is written. But all that it sees is before its end. So a step that applies the stream up to
// there, and defers the transactions that the view does not hold, leaves the rows exactly as the
// view has them. Rows that were read from the view then fit in.
type view struct {
	id       string
	sql      *pgx.Conn
	snapshot snapshot
	end      lsn
	flushed  bool // the stream can reach end
	boot     string
	settings settings
	tables   catalog
	read     bool          // rows have been read from it
	loaded   []query.Query // the subsets that have been read from it whole
}

// A snapshot says which transactions a query sees.
type snapshot source.Horizon

func parseSnapshot(text string) (snapshot, error) {
	var ids []uint64
	for _, field := range strings.FieldsFunc(text, func(r rune) bool { return r == ':' || r == ',' }) {
		id, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return snapshot{}, jsonstream.Malformed("%.40q is not a snapshot", text)
		}
		ids = append(ids, id)
	}
	if len(ids) < 2 {
		return snapshot{}, jsonstream.Malformed("%.40q is not a snapshot", text)
	}
	// In the snapshot of a slot, the second number can be the lower.
	return snapshot{Min: ids[0], Max: max(ids[0], ids[1]), InProgress: ids[2:]}, nil
}

// holds compares the low 32 bits of IDs, which are all that the stream has.
func (s snapshot) holds(xid uint32) bool {
	return int32(xid-uint32(s.Max)) < 0 && !slices.ContainsFunc(s.InProgress, func(id uint64) bool { return uint32(id) == xid })
}

// beyond returns the transactions that s holds and other does not.
func (s snapshot) beyond(other snapshot) (xids []uint32) {
	candidates := slices.Clone(other.InProgress)
	for id := other.Max; id < s.Max; id++ {
		candidates = append(candidates, id)
	}
	for _, id := range candidates {
		if s.holds(uint32(id)) {
			xids = append(xids, uint32(id))
		}
	}
	return xids
}

// present returns what a query would see now.
func (c *conn) present(ctx context.Context) (snapshot, error) {
	sql, err := c.control.get(ctx)
	if err != nil {
		return snapshot{}, err
	}
	var text string
	if err := sql.QueryRow(ctx, "SELECT pg_current_snapshot()::text").Scan(&text); err != nil {
		return snapshot{}, err
	}
	return parseSnapshot(text)
}

// beginView replaces any open view. first is SQL to run before its first query.
func (c *conn) beginView(ctx context.Context, first string) (*view, error) {
	if err := c.warden.revive(ctx); err != nil {
		return nil, err
	}
	sql, err := c.reader.get(ctx)
	if err != nil {
		return nil, err
	}
	begin := "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
	if c.view != nil {
		begin = "ROLLBACK; " + begin
	}
	v := &view{id: rand.Text(), sql: sql}
	c.view = v
	if _, err := sql.Exec(ctx, begin+first); err != nil {
		return nil, err
	}
	var text string
	var flushed lsn
	err = sql.QueryRow(ctx, "SELECT pg_current_snapshot()::text, pg_current_wal_insert_lsn()::text, pg_current_wal_flush_lsn()::text, "+
		bootSQL+", "+settingsSQL+" FROM pg_advisory_xact_lock_shared($1)", c.warden.viewLock).Scan(&text, &v.end, &flushed, &v.boot, &v.settings)
	if err != nil {
		return nil, err
	}
	v.flushed = flushed >= v.end
	v.snapshot, err = parseSnapshot(text)
	return v, err
}

// openView returns the view that the step's loads have read, or else a new one that holds all that the rows do.
func (s *step) openView(ctx context.Context) (*view, error) {
	if s.view != nil && s.view.id == s.at.View {
		return s.view, nil
	}
	if s.at.View != "" {
		return nil, errors.New("the connection that loaded a subset has ended")
	}
	timed, cancel := wall.WithTimeout(ctx, s.env.Clock, answerTimeout, errNoAnswer)
	defer cancel()
	v, err := s.awaitUnseen(timed)
	if err == nil {
		v.tables, err = s.describe(timed, v.sql)
		err = s.recognize(v.settings, v.tables, err)
	}
	if err != nil && timed.Err() != nil {
		return nil, context.Cause(timed)
	}
	return v, err
}

func (s *step) awaitUnseen(ctx context.Context) (*view, error) {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		v, err := s.beginView(ctx, "")
		if err != nil {
			return nil, err
		}
		if s.at.seenBy(v.snapshot, v.boot) {
			return v, nil
		}
		if err := sleep(ctx, v.sql, pause); err != nil {
			return nil, err
		}
	}
}

// flush makes sure that the stream will reach a view's end. The server sends only what it has
// flushed, and may not flush for long unless something commits.
func (c *conn) flush(ctx context.Context, v *view) error {
	if v.flushed {
		return nil
	}
	sql, err := c.control.get(ctx)
	if err != nil {
		return err
	}
	_, err = sql.Exec(ctx, "SELECT pg_logical_emit_message(true, 'claimcache', '') WHERE pg_current_wal_flush_lsn() < $1::text::pg_lsn", v.end.String())
	if hasCode(err, insufficientPrivilege) {
		arguments := "boolean, text, text"
		if v.settings.Version >= 170000 {
			arguments += ", boolean"
		}
		return missing(err.Error(), "GRANT EXECUTE ON FUNCTION pg_logical_emit_message(%s) TO %s", arguments, quote(c.config.User))
	}
	return err
}

// checkUnchanged fails if a table has changed since the open view began. A query reads tables by
// their newest definitions and files, whatever its snapshot.
func (s *step) checkUnchanged(ctx context.Context) error {
	settings, tables, err := s.survey(ctx)
	if err := s.recognize(settings, tables, err); err != nil {
		return err
	}
	if tables.digests("") != s.view.tables.digests("") {
		return &restart{reason: "a table was rewritten while it was being read"}
	}
	// The view's locks let a partition be attached, and begin to be detached. That is then its only trace.
	if !slices.EqualFunc(tables, s.view.tables, func(a, b *table) bool { return slices.Equal(a.Detaching, b.Detaching) }) {
		return errSchema()
	}
	return nil
}

// closeView ends a step whose rows are those of the open view.
func (s *step) closeView(ctx context.Context) error {
	v := s.view
	if v.read {
		if err := s.checkUnchanged(ctx); err != nil {
			return err
		}
	}
	g, err := s.glance(ctx, v.sql)
	if err != nil {
		return err
	}
	if _, err := v.sql.Exec(ctx, "ROLLBACK"); err != nil {
		return err
	}
	s.at.Stamp = g.stamp
	s.view, s.at.View, s.checkedAt = nil, "", wall.At(s.now())
	s.result = source.Result{Horizon: (*source.Horizon)(&v.snapshot), Tables: v.tables.columns()}
	return nil
}
