package powersync

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// errAgain ends a stream that no longer fits what the pull holds or wants.
var errAgain = errors.New("the stream must be opened again")

// A pull reads the stream as far as the next checkpoint that it can commit.
type pull struct {
	*conn
	replica *replica
	subsets []query.Query
	want    interest
	awaited uint64 // the write checkpoint to wait for

	refetched map[string]bool // buckets whose checksum has been wrong
	reopened  bool            // since the last data
}

// Pull implements [source.Conn].
func (c *conn) Pull(ctx context.Context, req source.Request, w source.Writer) (result source.Result, err error) {
	if result, err = c.pull(ctx, req, w); err == nil {
		c.stream.at = result.Token
		return result, nil
	}
	if c.stream != nil && c.stream.at == nil {
		c.hangUp()
	}
	return source.Result{}, c.client.Redact(crowded(err, req.Subsets))
}

func (c *conn) pull(ctx context.Context, req source.Request, w source.Writer) (result source.Result, err error) {
	r, err := newReplica(ctx, req.Token, w)
	if err != nil {
		return result, err
	}
	r.mayStop = req.Early
	p := &pull{conn: c, replica: r, subsets: req.Subsets, want: interest{req.Client, c.settings.fixed, c.settings.defaults}, refetched: map[string]bool{}}
	if err := p.subscribe(); err != nil {
		return result, err
	}
	if req.Confirm {
		p.awaited, err = c.writeCheckpoint(ctx, req.Client)
		if err != nil {
			return result, err
		}
	}
	// An open stream cannot be asked whether more is on its way, except by a write checkpoint.
	// A new one begins with the service's latest checkpoint.
	if s := c.stream; s != nil && (s.at == nil || !bytes.Equal(s.at, req.Token) || !s.equal(p.want) || !req.Wait && !req.Confirm || r.restarted) {
		c.hangUp()
	}
	early, err := p.follow(ctx)
	if err != nil {
		return result, err
	}
	r.Staged, r.Owed = false, nil
	return source.Result{Token: r.encode(), Early: early}, nil
}

// subscribe adds the subscriptions of the stored subsets.
func (p *pull) subscribe() error {
	all := slices.Clone(p.settings.fixed)
	for _, subset := range p.subsets {
		subs, err := p.settings.serving(subset)
		if err != nil {
			return &source.SubsetError{Subsets: []query.Query{subset}, Err: err}
		}
		all = append(all, subs...)
	}
	p.want.subs = distinct(all)
	return nil
}

func (p *pull) follow(ctx context.Context) (early bool, err error) {
	for {
		if p.stream == nil {
			p.stream = p.open(p.life, p.want, p.replica.Buckets)
		}
		early, err = p.read(ctx)
		switch {
		case errors.Is(err, errAgain):
		case (errors.Is(err, errEnded) || errors.Is(err, errExpiring)) && !p.reopened:
			p.reopened = true
		default:
			return early, err
		}
		p.hangUp()
	}
}

// read applies the lines of one stream, up to a point where the pull can end.
func (p *pull) read(ctx context.Context) (early bool, err error) {
	for s := p.stream; err == nil; {
		var l *line
		switch l, err = p.next(ctx, s); {
		case err != nil:
		case l.Checkpoint != nil:
			err = p.begin(ctx, l.Checkpoint)
		case s.goal == nil && *l != (line{}):
			err = jsonstream.Malformed("the stream does not begin with a checkpoint")
		case l.Diff != nil:
			err = p.aim(ctx, l.Diff)
		case l.Data != nil:
			p.reopened = false
			err = p.replica.apply(ctx, l.Data)
		case l.Partial != nil && p.stopsAt(l.Partial.Priority):
			return true, nil
		case l.Complete != nil:
			if err = p.verify(ctx); err == nil && s.write >= p.awaited {
				return false, nil
			}
		}
	}
	return false, err
}

func (p *pull) begin(ctx context.Context, first *checkpoint) error {
	refused := p.refusals(p.stream, first)
	for _, r := range refused {
		if slices.Contains(p.settings.fixed, r.subscription) {
			return source.Permanent(r)
		}
	}
	if len(refused) > 0 {
		return p.lostSubsets(refused)
	}
	p.stream.goal = map[string]bucket{}
	return p.aim(ctx, &diff{Write: first.Write, Updated: first.Buckets})
}

// aim moves the goal to the next checkpoint, whether or not the last has been reached.
func (p *pull) aim(ctx context.Context, d *diff) error {
	s := p.stream
	s.write = d.Write
	for _, name := range d.Removed {
		delete(s.goal, name)
	}
	for _, b := range d.Updated {
		s.goal[b.Name] = b
	}
	return p.replica.holdOnly(ctx, s.goal)
}

// verify has each bucket whose checksum is wrong fetched again, once.
func (p *pull) verify(ctx context.Context) error {
	var wrong []string
	for name, b := range p.stream.goal {
		if p.replica.matches(b) {
			continue
		}
		if p.refetched[name] {
			return jsonstream.Malformed("the checksum of the bucket %s is still wrong after fetching it again", p.client.Summary(name))
		}
		p.env.Logger.Warn("a checksum is wrong; fetching the bucket again", "bucket", p.client.Summary(name))
		p.refetched[name], wrong = true, append(wrong, name)
	}
	if len(wrong) == 0 {
		return nil
	}
	if err := p.replica.rewind(ctx, wrong); err != nil {
		return err
	}
	return errAgain
}

// stopsAt reports whether to commit now that the buckets up to a priority are complete.
func (p *pull) stopsAt(priority int) bool {
	if !p.replica.mayStop || len(p.replica.moved) == 0 && len(p.replica.Owed) == 0 {
		return false
	}
	for name, b := range p.stream.goal {
		complete := b.priority() <= priority
		if _, moved := p.replica.moved[name]; (complete || moved) && !p.replica.matches(b) || !complete && p.owes(b) {
			return false
		}
	}
	return true
}

// owes reports whether a bucket has rows that a load of this step stands for.
func (p *pull) owes(b bucket) bool {
	for _, reason := range b.Reasons {
		if i := reason.Sub; i != nil && *i >= 0 && *i < len(p.stream.subs) && slices.Contains(p.replica.Owed, p.stream.subs[*i]) {
			return true
		}
	}
	return slices.Contains(p.replica.Owed, subscription{})
}
