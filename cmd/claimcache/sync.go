package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
)

// These say how often the run's status is read: while it loads, and once it has loaded.
const (
	loadingTick = 100 * time.Millisecond
	settledTick = time.Second
)

type syncFlags struct {
	sourceFlags
	secrets      secretFlags
	once         bool
	ttl, timeout time.Duration
	scope        string
	indexes      []string
}

func syncCommand() *cobra.Command {
	var s syncFlags
	cmd := &cobra.Command{
		Use:   "sync DB NAME SOURCE",
		Short: "Copy a source into a collection, and keep it up to date",
		Long: "Copy a source into a collection, and keep it up to date until Ctrl-C. The file is created if\n" +
			"need be. A later sync resumes, and writes only what changed.\n\n" + s.usage(),
		Example: "  claimcache sync app.db shop --postgres postgres://app@localhost/shop --table orders --table items\n" +
			"  claimcache sync app.db todos --electric http://localhost:3000 --table todos --where 'NOT done'\n" +
			"  claimcache sync app.db users --poll users.jsonl --key id --once\n" +
			"  claimcache sync app.db app --pushpull http://127.0.0.1:8080\n" +
			"  claimcache sync app.db items --poll https://example.com/items --key id --array data \\\n" +
			"      --next next_cursor --cursor-param cursor --secret-env API_TOKEN",
		Args: arguments("DB", "NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			options, err := s.options(cmd)
			if err != nil {
				return err
			}
			src, err := s.source(cmd)
			if err != nil {
				return err
			}
			return withFile(cmd.Context(), args[0], func(db *cache.DB) error {
				return s.sync(cmd.Context(), db, args[1], src, options)
			})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&s.once, "once", false, "exit once the source has confirmed that the copy is up to date")
	flags.DurationVar(&s.timeout, "timeout", 30*time.Second, "with --once, give up after this long without progress, not counting waits that the server asks for")
	flags.DurationVar(&s.ttl, "ttl", 5*time.Minute, "how long the claim lasts unless it is renewed")
	flags.StringVar(&s.scope, "scope", "", "keep the copy under this `SCOPE`, such as a user")
	flags.StringArrayVar(&s.indexes, "index", nil, "index `FIELD`, to speed up --eq and --order (repeatable)")
	s.addTo(cmd)
	s.secrets.addTo(cmd)
	return cmd
}

func (s *syncFlags) options(cmd *cobra.Command) ([]cache.Option, error) {
	if s.ttl <= 0 || s.timeout <= 0 {
		return nil, errors.New("--ttl and --timeout must be above zero")
	}
	// The engine refuses these too, but only once the file has been created.
	if s.ttl < time.Millisecond || s.ttl > 365*24*time.Hour {
		return nil, errors.New("--ttl must be between a millisecond and a year")
	}
	credentials, err := s.secrets.credentials(cmd)
	options := []cache.Option{credentials, cache.Scope(s.scope), cache.Lifetime(s.ttl)}
	for _, field := range s.indexes {
		options = append(options, cache.Index(field))
	}
	return options, err
}

func (s *syncFlags) sync(ctx context.Context, db *cache.DB, name string, src source.Source, options []cache.Option) error {
	run, err := db.Sync(ctx, name, src, options...)
	if err != nil {
		return err
	}
	p := newProgress(name)
	defer p.clear()
	if !s.once {
		return untilInterrupted(ctx, follow(ctx, run, p))
	}

	if err := await(ctx, run, run.WaitSynced, p, withoutProgress(s.timeout)); err != nil {
		return err
	}
	if err := run.Close(); err != nil {
		return err
	}
	// Space is reclaimed now, since no other process may have the file open to do it later.
	if err := db.Reclaim(ctx); err != nil {
		note("the copy is up to date, but unused space was not given back: %v", err)
	}
	return nil
}

// withoutProgress returns a giveUp function for await, which fails once the run has made no progress for
// too long.
func withoutProgress(timeout time.Duration) func(cache.Status) error {
	stall := stall{since: time.Now()}
	return func(status cache.Status) error {
		if errors.Is(status.Err, source.ErrMalformed) {
			return status.Err
		}
		if stall.observe(status, time.Now()) < timeout {
			return nil
		}
		return fmt.Errorf("no progress for %v: %w", timeout, stalledBy(status))
	}
}

// stalledBy returns the best known reason why a run is getting nowhere.
func stalledBy(status cache.Status) error {
	switch {
	case errors.Is(status.Err, cache.ErrExpired), status.Err == nil && status.Recoveries > 1:
		return errors.New("the claim keeps expiring; raise --ttl")
	case status.Err != nil:
		return status.Err
	case !status.Leader:
		return errors.New("another process leads, and has not confirmed the copy; see 'claimcache status', or raise --timeout")
	}
	return errors.New("the source has not answered")
}

// await reports on a run until wait has seen the source confirm it, or giveUp fails.
func await(ctx context.Context, run *cache.Run, wait func(context.Context) error, p *progress, giveUp func(cache.Status) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	synced := make(chan error, 1)
	go func() { synced <- wait(ctx) }()
	for done := false; ; {
		select {
		case err := <-synced:
			if err != nil {
				return err
			}
			done = true
		case <-time.After(loadingTick):
		}
		status, err := run.Status(ctx)
		if err != nil {
			return err
		}
		if done {
			p.synced(status)
			return nil
		}
		if err := giveUp(status); err != nil {
			return err
		}
		p.show(status)
	}
}

// follow reports on a run until it fails in a way that retrying cannot mend.
func follow(ctx context.Context, run *cache.Run, p *progress) error {
	if err := await(ctx, run, run.WaitSynced, p, func(cache.Status) error { return nil }); err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(settledTick):
		}
		status, err := run.Status(ctx)
		if err == nil && status.State == cache.Failed {
			// The failure may be that of another process with other credentials, so this run tries for
			// itself.
			if err = run.WaitFresh(ctx); err == nil || errors.Is(err, source.ErrUnprovable) {
				continue
			}
		}
		if err != nil {
			return err
		}
		p.show(status)
	}
}
