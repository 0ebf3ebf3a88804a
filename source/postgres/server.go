package postgres

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
)

// settings are those of the server that decide whether and how it can be copied.
type settings struct {
	WALLevel string
	Standby  bool
	Standbys string // synchronous_standby_names
	Bounded  bool   // a slot that falls too far behind is invalidated
	Version  int
}

const settingsSQL = `json_build_object('WALLevel', current_setting('wal_level'), 'Standby', pg_is_in_recovery(),
	'Standbys', current_setting('synchronous_standby_names'), 'Bounded', current_setting('max_slot_wal_keep_size') <> '-1',
	'Version', current_setting('server_version_num')::int)`

var anyStandby = regexp.MustCompile(`(^|[\s,(])"?\*"?($|[\s,)])`)

func (s settings) check() error {
	switch {
	case s.Standby:
		return errors.New("the server is a standby; connect to its primary")
	case s.WALLevel != "logical":
		return missing("the server's wal_level is "+s.WALLevel+", and it needs a restart to take another", "ALTER SYSTEM SET wal_level = logical")
	case anyStandby.MatchString(s.Standbys):
		return missing("synchronous_standby_names has a *, so the server's commits would wait for this copy",
			"ALTER SYSTEM SET synchronous_standby_names = '<the names of the standbys>'; SELECT pg_reload_conf()")
	}
	return nil
}

// keeps reports whether a slot may outlive its connection on a server.
func (c *conn) keeps(s settings) bool { return s.Bounded && !c.database.TemporarySlot }

// survey checks the server and the tables as they are now.
func (c *conn) survey(ctx context.Context) (s settings, tables catalog, err error) {
	sql, err := c.control.get(ctx)
	if err == nil {
		err = sql.QueryRow(ctx, "SELECT "+settingsSQL).Scan(&s)
	}
	if err == nil {
		err = s.check()
	}
	if err == nil {
		tables, err = c.describe(ctx, sql)
	}
	return s, tables, err
}

// A replicator is a replication connection that has not started.
type replicator struct {
	conn         *pgconn.PgConn // nil once a stream has it
	server, boot string         // as in a token
	flushed      lsn
}

func (c *conn) dialReplicator(ctx context.Context) (*replicator, error) {
	config := c.config.Copy()
	set(config, map[string]string{"replication": "database"})
	conn, err := pgconn.ConnectConfig(ctx, &config.Config)
	switch {
	case hasCode(err, insufficientPrivilege):
		return nil, missing(quote(config.User)+" may not replicate", "ALTER ROLE %s REPLICATION", quote(config.User))
	case hasCode(err, tooManyConnections):
		return nil, setupError(connectError{err}.Error()+", and the server needs a restart to take more", "ALTER SYSTEM SET max_wal_senders = <a higher number>")
	case err != nil:
		return nil, permanentIf(connectError{err}, badLogin)
	}
	r := &replicator{conn: conn}
	if err := r.identify(ctx); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *replicator) identify(ctx context.Context) error {
	system, err := pglogrepl.IdentifySystem(ctx, r.conn)
	if err != nil {
		return fmt.Errorf("the server does not replicate; check that the URL does not lead to a pooler: %w", err)
	}
	results, err := r.conn.Exec(ctx, "SELECT "+bootSQL).ReadAll()
	if err != nil {
		return err
	}
	if len(results) != 1 || len(results[0].Rows) != 1 || len(results[0].Rows[0]) != 1 {
		return jsonstream.Malformed("the server does not say when it started")
	}
	r.server, r.boot, r.flushed = fmt.Sprintf("%s/%d", system.SystemID, system.Timeline), string(results[0].Rows[0][0]), system.XLogPos
	return nil
}

const bootSQL = "pg_postmaster_start_time()::text"

// continues reports whether the server may have the history that a token came from.
func (r *replicator) continues(at *token) bool {
	return r.server == at.Server && r.flushed >= at.Reached
}

func (r *replicator) start(ctx context.Context, at *token, from lsn) error {
	options := pglogrepl.StartReplicationOptions{PluginArgs: []string{"proto_version '1'", "publication_names '" + at.Publication + "'"}}
	return pglogrepl.StartReplication(ctx, r.conn, at.Slot, from, options)
}

func (r *replicator) close() {
	if r.conn != nil {
		hangUp(r.conn)
	}
}

// sharedPublication is one that the tables' owner may make, for users who cannot make their own.
// It is never changed or dropped here.
const sharedPublication = "claimcache"

// publish returns the name of a publication that has every change to the tables. It has no row
// filter and no column list, because either can make a user's UPDATE fail.
func (c *conn) publish(ctx context.Context, s settings, tables catalog) (string, error) {
	for _, name := range []string{sharedPublication, c.owner} {
		if len(tables.outside(name)) == 0 {
			return name, nil
		}
	}
	sql, err := c.control.get(ctx)
	if err != nil {
		return "", err
	}
	// Changes come under the name of their partition, or a partition's TRUNCATE would be left out.
	options := "publish = 'insert, update, delete, truncate', publish_via_partition_root = false"
	if s.Version >= 180000 {
		options += ", publish_generated_columns = stored" // or a replica identity that has one makes updates fail
	}
	err = c.createPublication(ctx, sql, options, tables)
	if !hasCode(err, insufficientPrivilege) {
		return c.owner, err
	}
	problem := fmt.Sprintf("%s may not publish the tables (%v)", quote(c.config.User), err)
	if _, exists := tables[0].Publications[sharedPublication]; !exists {
		return "", missing(problem, "CREATE PUBLICATION %s FOR TABLE %s WITH (%s)", sharedPublication, strings.Join(tables.sqlNames(), ", "), options)
	}
	changes := []string{"SET (" + options + ")"}
	for _, t := range tables.outside(sharedPublication) {
		m := t.Publications[sharedPublication]
		if m.Narrowed {
			changes = append(changes, "DROP TABLE "+t.sqlName())
		}
		if m.Narrowed || !m.Member {
			changes = append(changes, "ADD TABLE "+t.sqlName())
		}
	}
	const alter = "ALTER PUBLICATION " + sharedPublication + " "
	return "", missing(problem, "%s", alter+strings.Join(changes, "; "+alter))
}

// createPublication adds each table in a transaction of its own. Holding the lock on one while it
// waits for another's would deadlock with a migration, and the server might end that.
func (c *conn) createPublication(ctx context.Context, sql *pgx.Conn, options string, tables catalog) error {
	_, err := sql.Exec(ctx, fmt.Sprintf("%s; CREATE PUBLICATION %s WITH (%s)", dropPublicationSQL(c.owner), c.owner, options))
	if err != nil {
		return err
	}
	for _, name := range tables.sqlNames() {
		if _, err := sql.Exec(ctx, "ALTER PUBLICATION "+c.owner+" ADD TABLE "+name); err != nil {
			_, _ = sql.Exec(ctx, dropPublicationSQL(c.owner)) // or else a sweep does
			return err
		}
	}
	return nil
}

// dropPublicationSQL locks what a DROP TABLE does, so it gives up before that could be a deadlock.
func dropPublicationSQL(name string) string {
	return "SET LOCAL lock_timeout = '" + lockTimeout + "'; DROP PUBLICATION IF EXISTS " + name
}

// outside returns the tables of which a publication lacks some change.
func (c catalog) outside(publication string) (lacking catalog) {
	for _, t := range c {
		if !t.Publications[publication].fits() {
			lacking = append(lacking, t)
		}
	}
	return lacking
}

// sqlNames lists a table once, even if the copy has it under two names.
func (c catalog) sqlNames() (names []string) {
	for _, t := range c {
		names = append(names, t.sqlName())
	}
	slices.Sort(names)
	return slices.Compact(names)
}
