package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/claimcache/claimcache/internal/engine/feed"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/run"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/engine/write"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A Run is one use of a collection. Until it is closed it renews its claim, recovers if
// that expires, and leads or follows. Read it with [View].
type Run struct {
	db        *DB
	run       *run.Run
	transport *http.Transport // nil if the app brought its own client
}

// Sync starts a run that keeps a collection up to date with src. It returns at once,
// without waiting for the network. ctx bounds only the start.
func (db *DB) Sync(ctx context.Context, collection string, src source.Source, options ...Option) (*Run, error) {
	s, err := resolve(collection, options)
	if err != nil {
		return nil, err
	}
	info, err := describe(src)
	if err != nil {
		return nil, fmt.Errorf("sync %q: %w", collection, err)
	}
	if s.Fingerprint.Identity != "" {
		info.Secret = "" // the app has taken over telling copies apart
	}
	s.Server = serverOf(src, cmp.Or(s.Fingerprint.Identity, info.Identity))
	s.Fingerprint.Identity, s.Fingerprint.Mode, s.Pushes, s.Groups = cmp.Or(s.Fingerprint.Identity, info.Identity), info.Mode, info.PushBatch > 0, info.Groups
	if s.Fingerprint.Identity == "" {
		return nil, fmt.Errorf("%w: the source of %q has no identity; give it one", ErrInvalidOption, collection)
	}
	if s.send != nil && info.PushBatch > 0 {
		return nil, fmt.Errorf("%w: the source of %q sends mutations itself, so leave out Send", ErrInvalidOption, collection)
	}
	s.Config, err = db.store.ForUser(ctx, s.Config, info.Secret)
	if err != nil {
		return nil, fmt.Errorf("sync %q: %w", collection, err)
	}
	r := &Run{db: db}
	if s.client == nil {
		// Not the default transport, whose idle connections would outlive Close.
		r.transport = &http.Transport{
			Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true,
			IdleConnTimeout: 90 * time.Second, ExpectContinueTimeout: time.Second,
		}
		s.client = &http.Client{Transport: r.transport}
	}
	env := source.Env{Client: s.client, Credentials: s.credentials, Clock: db.store.Clock, Logger: db.store.Log.With("collection", collection)}
	env.SchemaVersion = s.Fingerprint.SchemaVersion
	return r.start(ctx, s, feed.Config{Source: src, Info: info, Env: env, MaxAge: s.maxAge, SubsetBytes: s.subsetBytes, CommitBytes: s.commitBytes})
}

// serverOf says whose outbox a run has. An identity that the app has fixed is read as the source's
// own would be, since it may be one that the source once had.
func serverOf(src source.Source, identity string) outbox.Server {
	if selector, ok := src.(source.Selector); ok {
		return outbox.ServerOf(identity, selector.ServerOf)
	}
	return outbox.ServerOf(identity, func(identity string) string { return identity })
}

func describe(src source.Source) (source.Info, error) {
	if src == nil {
		return source.Info{}, errors.New("the source is nil; use Follow to read without one")
	}
	info, err := src.Describe()
	info.Mode = cmp.Or(info.Mode, source.Eager)
	switch {
	case err != nil:
	case info.Mode != source.Eager && info.Mode != source.OnDemand && info.Mode != source.Progressive:
		err = fmt.Errorf("the source has the unknown mode %q", info.Mode)
	case info.Mode == source.OnDemand && info.Subsets&source.Streaming == 0:
		err = errors.New("an on-demand source must serve subsets while streaming")
	case info.Mode != source.OnDemand && info.Refetch:
		err = errors.New("only an on-demand source can refetch subsets")
	case info.Refetch && info.PushBatch > 0:
		err = errors.New("a source that refetches is never pulled, so nothing would confirm its pushes; make it a source.Sender")
	}
	return info, err
}

// Follow starts a run that has no source and only reads. It follows the newest ready
// head of its scope, as other runs make and fill it. Among keys it chooses as a [Peek] does.
func (db *DB) Follow(ctx context.Context, collection string, options ...Option) (*Run, error) {
	s, err := resolve(collection, options)
	if err != nil {
		return nil, err
	}
	return (&Run{db: db}).start(ctx, s, feed.Config{})
}

func (r *Run) start(ctx context.Context, s settings, config feed.Config) (*Run, error) {
	sess, err := session.New(r.db.store, s.Config)
	if err == nil {
		related := func(collection string) (*run.Run, error) { return r.db.related(collection, sess) }
		up := write.Config{Source: config.Source, Info: config.Info, Env: config.Env, Send: s.send, Mutators: s.mutators, OutboxLimit: s.outboxLimit}
		r.run, err = run.Start(ctx, sess, run.Config{Feed: config, Write: up, Partial: s.partial, Related: related})
	}
	if err == nil {
		err = r.db.track(r)
	}
	if err != nil {
		return nil, fmt.Errorf("collection %q: %w", s.Fingerprint.Collection, err)
	}
	return r, nil
}

// related finds the newest open run of a collection in the same scope as s, and not of another user.
// It prefers one with the same schema version.
func (db *DB) related(collection string, s *session.Session) (found *run.Run, err error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	lack := "has no open run in this scope"
	for _, user := range slices.Backward(db.open) {
		r, ok := user.(*Run)
		if !ok || r.run.Session().Fingerprint.Collection != collection || r.run.Session().Fingerprint.Scope != s.Fingerprint.Scope {
			continue
		}
		if !s.MayRelate(r.run.Session()) {
			lack = "is open only under another user's key"
			continue
		}
		if r.run.Session().Fingerprint.SchemaVersion == s.Fingerprint.SchemaVersion {
			return r.run, nil
		}
		found = cmp.Or(found, r.run)
	}
	if found == nil {
		return nil, fmt.Errorf("%w: it relates to %q, which %s; Sync or Follow that first", query.ErrInvalid, collection, lack)
	}
	return found, nil
}

func (r *Run) origin() read.Origin { return r.run }

// WaitReady returns once the whole data set is stored or, in on-demand mode, once the
// demands that the run had at the call have settled. With a stored copy that is at once, offline too.
//
// Like every wait and every read, it goes on through failures that are being retried. When
// ctx ends, its error wraps both that of ctx and the source's last failure. A failure that
// retrying cannot mend, which is [source.ErrPermanent], ends it at once. So does the source's
// refusal of a subset that a live query needs.
func (r *Run) WaitReady(ctx context.Context) error { return r.run.WaitReady(ctx) }

// WaitSynced returns once the source has confirmed the copy since the run began, or the
// copy is within [MaxAge]. The run's first fetch counts, so a program that syncs once
// and exits makes no second one.
func (r *Run) WaitSynced(ctx context.Context) error { return r.run.WaitSynced(ctx) }

// TrySync is [Run.WaitSynced], but returns the source's failure as soon as there is one. It
// suits a program that refreshes if it can, and otherwise answers from the stored copy. The
// run goes on trying.
//
// It does not cut short the pause before the next attempt. [Run.WaitFresh] does.
func (r *Run) TrySync(ctx context.Context) error { return r.run.TrySync(ctx) }

// WaitFresh asks the source now, and returns once it has confirmed the copy. Whatever the
// server had at the call is then visible. It cuts short a long poll or a pause, in
// whichever process leads. If the source has no way to prove that, it fails with
// [source.ErrUnprovable], and the run goes on.
func (r *Run) WaitFresh(ctx context.Context) error { return r.run.WaitFresh(ctx) }

// WaitTransaction returns once the effects of a Postgres transaction are visible. One
// that changed nothing in the collection may never be reported, so bound ctx.
func (r *Run) WaitTransaction(ctx context.Context, id uint64) error {
	return r.run.WaitTransaction(ctx, id)
}

// Resync fetches everything again, and returns once that has replaced the stored rows.
// Until then readers see the old ones. If ctx ends first, the request still stands.
func (r *Run) Resync(ctx context.Context) error { return r.run.Resync(ctx) }

// Invalidate says that rows which q selects have changed on the server. Live queries on
// them are loaded again now. A later read waits for that, and gets the stored rows if it
// fails. On a whole copy it makes the leader ask its source.
func (r *Run) Invalidate(ctx context.Context, q query.Query) error {
	if err := q.Validate(); err != nil {
		return err
	}
	return r.run.Invalidate(ctx, q)
}

// Fresh reports whether the rows of q are stored, the source has vouched for them since
// the run began, and it is not failing. It does not wait, and does not follow relations:
// it asks about all the rows that an [query.Exists] might let pass.
func (r *Run) Fresh(ctx context.Context, q query.Query) (bool, error) {
	if err := q.Validate(); err != nil {
		return false, err
	}
	return r.run.Fresh(ctx, q)
}

// Close stops the source's work, ends the run's live queries and releases its claim.
func (r *Run) Close() error {
	err := r.run.Close()
	r.db.untrack(r)
	if r.transport != nil {
		r.transport.CloseIdleConnections()
	}
	return err
}
