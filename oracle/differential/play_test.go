package differential_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/oracle/campaign"
)

// A player takes an authority and two clients through a history, and has every answer judged.
type player struct {
	history
	setup setup
	store authority.Store
	path  string
	judge judge
	trace *trace

	after  int // operations played so far
	puller puller

	opened           setup // as it applies to what is open now
	server           *server
	file             *file
	listed, onDemand *client
}

// play returns the trace, or logs it for the failure to print.
func play(t testing.TB, h history, s setup, store authority.Store, judge judge) (_ *trace, err error) {
	p := &player{
		history: h, setup: s, store: store, path: enginetest.Path(t), judge: judge,
		trace: newTrace(), puller: puller{rows: map[string]string{}},
	}
	defer func() {
		if err = errors.Join(err, p.close()); err == nil {
			err = enginetest.Check(p.path)
		}
		if err != nil {
			t.Logf("trace under the setup %s:\n%v", text(s), p.trace)
		}
	}()
	ctx := enginetest.Context(t)
	for batch := range slices.Chunk(h.Operations, max(s.Batch, 1)) {
		if err := p.step(ctx, batch); err != nil {
			return nil, err
		}
	}
	return p.trace, nil
}

func (p *player) step(ctx context.Context, batch []operation) error {
	if p.setup.Reopen {
		if err := p.close(); err != nil {
			return err
		}
	}
	if err := p.open(ctx); err != nil {
		return err
	}
	// A run with the old list must not see the new marker.
	listed := p.history.listed(p.after + len(batch))
	if old := p.listed; old != nil && !slices.Equal(listed, p.history.listed(p.after)) {
		p.listed = nil
		if err := old.close(); err != nil {
			return err
		}
	}
	if err := p.operate(ctx, batch); err != nil {
		return err
	}
	if err := p.askServer(ctx, listed); err != nil {
		return err
	}
	if err := p.sync(ctx, p.named(listed)); err != nil {
		return err
	}
	if err := p.askClient(ctx, p.listed, p.named(listed)); err != nil {
		return err
	}
	return p.askClient(ctx, p.onDemand, listed)
}

func (p *player) open(ctx context.Context) (err error) {
	if p.server != nil {
		return nil
	}
	// An index that is declared on reopening is built from filled tables.
	p.opened = p.setup
	p.opened.Indexes = p.setup.Indexes && (!p.setup.Reopen || p.after > 0)
	p.trace.note("open")
	if p.server, err = openServer(ctx, p.store, p.history, p.after, p.opened); err == nil {
		p.file, err = openFile(ctx, p.path, p.opened)
	}
	return err
}

// sync starts the clients that are not running.
func (p *player) sync(ctx context.Context, listed []int) (err error) {
	if p.listed == nil {
		p.listed, err = listedClient(ctx, p.file, p.server.http.URL, listed, p.opened)
	}
	if err == nil && p.onDemand == nil {
		p.onDemand, err = demandClient(ctx, p.file, p.server.http.URL, p.opened)
	}
	return err
}

func (p *player) close() (err error) {
	for _, c := range []*client{p.listed, p.onDemand} {
		if c != nil {
			err = errors.Join(err, c.close())
		}
	}
	if p.file != nil {
		err = errors.Join(err, p.file.close())
	}
	if p.server != nil {
		err = errors.Join(err, p.server.close())
	}
	p.listed, p.onDemand, p.file, p.server = nil, nil, nil, nil
	return err
}

// operate ends with the commit of a marker row.
func (p *player) operate(ctx context.Context, batch []operation) error {
	var writes []write
	for _, op := range batch {
		p.trace.operation(p.after, op)
		if p.after++; op.Permit != nil {
			p.server.SetPermission(permission(p.permissions(p.after)))
		}
		writes = append(writes, op.Write...)
	}
	for ; p.setup.Split && len(writes) > 0; writes = writes[1:] {
		if err := p.server.commit(ctx, writes[:1], nil); err != nil {
			return err
		}
	}
	return p.server.commit(ctx, writes, &marker{After: p.after, On: 1})
}

// ask records and judges one answer.
func (p *player) ask(reader string, over domain, number int, read func() ([]string, error)) error {
	q := question{reader, over, p.after, number}
	got, err := read()
	if err != nil {
		return fmt.Errorf("%v: %w", q, err)
	}
	p.trace.record(q, got)
	return p.judge(q, got)
}

func (p *player) askServer(ctx context.Context, listed []int) error {
	for _, number := range listed {
		if p.query(number).Group != nil {
			continue
		}
		find := func() ([]string, error) { return p.server.find(ctx, withoutRelations(p.query(number))) }
		if err := p.ask("the authority's Find", storedRows, number, find); err != nil {
			return err
		}
	}
	return p.ask("the authority's patches", everyHeldRow, 0, func() ([]string, error) { return p.puller.pull(ctx, p.server, p.named(listed)) })
}

func (p *player) askClient(ctx context.Context, c *client, listed []int) (err error) {
	c.watch(ctx, p.history, listed)
	if _, err := converge(c.marker, p.after); err != nil {
		return fmt.Errorf("the %s client waited for the marker: %w", c.name, err)
	}
	if c.over == heldRows {
		err = p.ask("the listed client's rows", everyHeldRow, 0, func() ([]string, error) { return c.everyRow(ctx) })
	}
	for _, number := range listed {
		if err == nil {
			err = p.askQuery(ctx, c, number)
		}
	}
	return err
}

func (p *player) askQuery(ctx context.Context, c *client, number int) error {
	whose, live := "the "+c.name+" client's ", c.live[number]
	if live.marked != nil {
		if err := p.ask(whose+"marked Watch", c.over, number, func() ([]string, error) { return converge(live.marked, p.after) }); err != nil {
			return err
		}
	}
	var found []string
	find := func() (_ []string, err error) { found, err = c.find(ctx, p.query(number)); return found, err }
	if err := p.ask(whose+"Find", c.over, number, find); err != nil {
		return err
	}
	// The marker has been seen and nothing is being written, so one more result must be the last.
	return p.ask(whose+"Watch", c.over, number, func() (_ []string, err error) {
		if !live.plain.yielded || !slices.Equal(texts(live.plain.last), found) {
			err = live.plain.advance()
		}
		if errors.Is(err, context.DeadlineExceeded) {
			err = campaign.Violated("ExactAnswer", "it never yielded %s", outline(found))
		}
		return texts(live.plain.last), err
	})
}
