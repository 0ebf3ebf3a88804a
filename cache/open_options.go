package cache

import (
	"cmp"
	"context"
	"database/sql/driver"
	"log/slog"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/source"
)

// An OpenOption is a setting of [Open].
type OpenOption func(*fileSettings)

type fileSettings struct {
	sqlite.Config
	forceRebuild bool
	clock        source.Clock
	ownClock     bool
	log          *slog.Logger
	trace        func(context.Context, session.Span) (context.Context, func(error))
}

func resolveFile(options []OpenOption) fileSettings {
	var s fileSettings
	for _, option := range options {
		if option != nil {
			option(&s)
		}
	}
	s.ownClock = s.clock != nil
	if !s.ownClock {
		s.clock = clock.New()
	}
	s.log = cmp.Or(s.log, slog.New(slog.DiscardHandler))
	return s
}

// Clock sets where all time comes from. The clocks of github.com/benbjohnson/clock fit.
// With it, a [Claim] sends no heartbeat of its own accord, so that moving the clock past the
// [Lease] stands for a frozen leader. claim.Keep works on any clock.
func Clock(c source.Clock) OpenOption { return func(s *fileSettings) { s.clock = c } }

// Logger sets where the engine and its sources log. By default they do not.
func Logger(l *slog.Logger) OpenOption { return func(s *fileSettings) { s.log = l } }

// ReadOnly opens a file that exists, for [DB.Peek], [DB.SQL], [DB.Inspect] and
// [DB.Check]. It works on a full disk and in a read-only directory.
func ReadOnly() OpenOption { return func(s *fileSettings) { s.ReadOnly = true } }

// BusyTimeout sets how long a write waits in all for other writers, in this process or another,
// before it fails with [ErrBusy], and how long [Open] and [Rebuild] wait for each other. The
// default is 10 seconds, in real time.
func BusyTimeout(d time.Duration) OpenOption { return func(s *fileSettings) { s.BusyTimeout = d } }

// Connector sets how SQLite connections are made, to wrap or replace the driver. dsn is
// a file: URI whose _pragma parameters must be applied. The default is
// modernc.org/sqlite's NewConnector.
func Connector(connect func(dsn string) (driver.Connector, error)) OpenOption {
	return func(s *fileSettings) { s.Connector = connect }
}
