package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/source"
)

const (
	// Acknowledging costs an fsync, so it waits for this much time or this much of the log.
	acknowledgeEvery = 5 * time.Second
	acknowledgeBytes = 16 << 20
	// sweepEvery is the pause between looks for slots and publications that nothing needs.
	sweepEvery = time.Minute
)

// A conn is a [source.Conn] and a [source.Loader]. It has up to four connections to the server.
type conn struct {
	database Database
	env      source.Env
	config   *config
	owner    string // see ownerOf
	boot     string // when the server started, by the last token that the engine has passed, if any

	control link    // for statements that are over at once
	reader  link    // for views
	stream  *stream // nil unless it is connected
	warden  *warden // of the stream
	view    *view   // nil unless one is open

	checkedAt, securedAt, sweptAt wall.Time
	leaves                        bool // it may have left something on the server
}

func (c *conn) now() time.Time { return wall.Now(c.env.Clock) }

// disconnect ends every connection. That drops a temporary slot.
func (c *conn) disconnect() {
	c.dropLinks()
	if c.stream != nil {
		c.stream.close()
		c.stream = nil
	}
	c.leaveWarden()
}

func (c *conn) dropLinks() {
	c.view = nil
	c.reader.close()
	c.control.close()
}

// dropView ends an open view, whatever its connection is in the middle of.
func (c *conn) dropView() {
	if c.view != nil {
		c.view = nil
		c.reader.close()
	}
}

// Close implements [source.Conn]. It removes the slot and the publication, unless the next run can
// go on from them.
func (c *conn) Close() error {
	defer c.disconnect()
	if !c.leaves {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*closeTimeout)
	defer cancel()
	c.dismissWarden(ctx)
	stored, err := c.acknowledge(ctx)
	if err == nil && stored.Kept && c.stream != nil && c.stream.slot == stored.Slot {
		return nil
	}
	c.disconnect()
	// If the file cannot say which slot is its own, a later run decides.
	if err := c.sweep(ctx, func(slot string) bool { return err != nil || slot == stored.Slot }); err != nil {
		return fmt.Errorf("postgres: the server may still have the publication %s, until a connected run removes it: %w", c.owner, err)
	}
	return nil
}

// acknowledge tells the server how far the file has safely got, and returns the file's token.
func (c *conn) acknowledge(ctx context.Context) (token, error) {
	text, err := c.env.Copy.Secure(ctx)
	if err != nil {
		return token{}, err
	}
	c.securedAt = wall.At(c.now())
	stored, _ := parseToken(text) // one that is missing or unusable names no slot
	if c.stream != nil && c.stream.slot == stored.Slot {
		c.stream.acknowledge(stored.resume())
	}
	return stored, nil
}

// upkeep does what is due for a stream whose next step begins at a place.
func (c *conn) upkeep(ctx context.Context, at lsn) error {
	acked := lsn(c.stream.acked.Load())
	due := at > acked+acknowledgeBytes || at > acked && !c.securedAt.Within(acknowledgeEvery, c.now())
	if due && c.stream.trusted {
		if _, err := c.acknowledge(ctx); err != nil {
			return err
		}
	}
	if !c.sweptAt.Within(sweepEvery, c.now()) {
		c.tidy(ctx, c.stream.slot)
	}
	return nil
}

// tidy sweeps, and spares one slot of this generation. The copy does not depend on its success.
func (c *conn) tidy(ctx context.Context, spared string) {
	c.sweptAt = wall.At(c.now())
	if err := c.sweep(ctx, func(slot string) bool { return slot == spared }); err != nil && ctx.Err() == nil {
		c.env.Logger.WarnContext(ctx, "postgres: cannot remove a slot or a publication that is no longer needed", "error", err)
	}
}

// sweep removes what nothing needs. Of this generation's slots, it spares those that it is told to.
func (c *conn) sweep(ctx context.Context, spares func(slot string) bool) error {
	ctx, cancel := wall.WithTimeout(ctx, c.env.Clock, answerTimeout, errNoAnswer)
	defer cancel()
	sql, err := c.control.get(ctx)
	if err != nil {
		return err
	}
	s := sweeper{sql: sql, file: c.env.Copy, stale: func(slot string) bool { return ownerOfSlot(slot) == c.owner && !spares(slot) }}
	return s.sweep(ctx)
}

// maxRestarts is how often one call may start over before it leaves the next try to the engine's backoff.
const maxRestarts = 3

// run makes one call of the engine. If the copy cannot go on from its token, it starts over instead.
func (c *conn) run(ctx context.Context, stored []byte, w source.Writer, do func(*step) error) (source.Result, error) {
	s := &step{conn: c, w: w}
	defer s.doubts.Close()
	var err error = &restart{}
	if stored != nil {
		s.at, err = parseToken(stored)
		if err != nil {
			return source.Result{}, err
		}
		c.boot = s.at.Boot
		c.markStep(true)
		err = do(s)
	}
	defer c.markStep(false)
	for range maxRestarts {
		if why, ok := errors.AsType[*restart](err); ok {
			err = s.startOver(ctx, why)
		}
	}
	// The stream outlives a failure if it can, since a temporary slot would go with it.
	_, refused := errors.AsType[refusedLoad](err)
	switch {
	case ctx.Err() != nil && (err != nil || c.view != nil):
		// The engine cancels a waiting pull for each load, so idle connections stay too.
		c.dropView()
		return source.Result{}, ctx.Err()
	case err != nil:
		if !refused {
			c.dropLinks()
		}
		return source.Result{}, fmt.Errorf("postgres: %w", err)
	}
	// Nothing tells a restart from a restore to a point that the copy had not passed.
	s.result.Restarted = stored != nil && s.diverged || c.boot != "" && c.boot != s.at.Boot
	s.result.Token = s.at.encode()
	return s.result, nil
}

func (c *conn) markStep(inStep bool) {
	if c.stream != nil {
		c.stream.inStep.Store(inStep)
	}
}
