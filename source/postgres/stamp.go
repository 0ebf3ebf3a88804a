package postgres

import (
	"context"
	_ "embed"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/claimcache/claimcache/internal/base/wall"
)

//go:embed stamp.sql
var stampSQL string

// A glance is what stamp.sql says. It is much cheaper than a view.
type glance struct {
	snapshot    snapshot
	boot, stamp string
}

func (s *step) glance(ctx context.Context, sql *pgx.Conn) (g glance, err error) {
	var tables, relations, types []uint32
	for _, t := range s.stream.catalog {
		tables = append(tables, t.Relations[0].OID)
		for _, r := range t.Relations {
			relations = append(relations, r.OID)
		}
		for oid, described := range t.Types {
			if described.Kind == enumType || described.Kind == compositeType {
				types = append(types, oid)
			}
		}
	}
	var text string
	if err := sql.QueryRow(ctx, stampSQL, tables, relations, types, s.at.Publication).Scan(&text, &g.boot, &g.stamp); err != nil {
		return glance{}, err
	}
	g.snapshot, err = parseSnapshot(text)
	return g, err
}

// undisturbed reports whether the stream has told all that the applied transactions did. It says
// nothing of a migration, such as dropping a partition, that one of them may have made beside its changes.
// Only a query that sees those transactions can tell, so it waits until one does.
func (s *step) undisturbed(ctx context.Context) (bool, error) {
	if s.stream.catalog.hasPartitionedTable() {
		return false, nil // a partition that has been attached and detached since has left no trace
	}
	ctx, cancel := wall.WithTimeout(ctx, s.env.Clock, answerTimeout, errNoAnswer)
	defer cancel()
	var g glance
	sql, err := s.control.get(ctx)
	for pause := firstPause; err == nil; pause = min(2*pause, longestPause) {
		g, err = s.glance(ctx, sql)
		if err != nil || s.at.seenBy(g.snapshot, g.boot) {
			break
		}
		err = sleep(ctx, sql, pause)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return false, context.Cause(ctx)
	case err != nil:
		return false, err
	}
	s.at.Unseen = nil
	return g.boot == s.stream.boot && g.stamp == s.at.Stamp, nil
}

// These bound the pause between looks for a commit that is not yet visible.
const firstPause, longestPause = time.Millisecond, time.Second / 4

// sleep waits on the server, since what it waits for does not go by the cache's clock.
func sleep(ctx context.Context, sql *pgx.Conn, pause time.Duration) error {
	_, err := sql.Exec(ctx, "SELECT pg_sleep($1)", pause.Seconds())
	return err
}
