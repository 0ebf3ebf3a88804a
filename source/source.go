// Package source is the interface between the engine and an adapter.
//
// The engine owns the loop. It asks an adapter for one step at a time, and commits
// what the step wrote only if the step returns nil. So an adapter holds no locks,
// schedules no retries and keeps what it must remember in its token.
//
// An adapter is a [Source] and its [Conn]. [Loader], [Pusher] and [Sender] are optional, and
// package sourcetest checks any of them. No interface here will gain a method: what is new
// comes as another optional interface, or as a field whose zero value changes nothing.
package source

import (
	"context"
	"time"

	"github.com/claimcache/claimcache/query"
)

// A Source describes server data and how to fetch it.
type Source interface {
	// Describe checks the source's settings and declares what it can do. It does
	// no network I/O.
	Describe() (Info, error)
	// Open prepares a connection for a run that has become the leader. ctx lasts
	// as long as that run leads.
	Open(ctx context.Context, env Env) (Conn, error)
}

// A Mode says how much of the data set is copied.
type Mode string

const (
	// Eager copies the whole data set.
	Eager Mode = "eager"
	// OnDemand copies only the subsets that queries ask for.
	OnDemand Mode = "on demand"
	// Progressive serves subsets at once, and copies the whole set behind them.
	Progressive Mode = "progressive"
)

// Phases is a set of stages in a run's life.
type Phases uint8

const (
	// Buffering lasts while a first whole set is staged out of sight. A subset
	// served then does not follow the server until the whole set is visible.
	Buffering Phases = 1 << iota
	// Streaming is the rest: for an on-demand source, all of its life.
	Streaming
)

// Info is what a source declares about itself.
type Info struct {
	// Identity names what is copied. It is stored, so it holds no credential.
	Identity string
	// Secret has the credentials in the source's own settings that tell users apart, such as
	// a key in its URL, and nothing that changes with time. Runs whose secrets differ share
	// neither rows nor an outbox. Only a slow, salted digest of it is stored.
	Secret string
	// Mode is Eager if empty.
	Mode Mode
	// Subsets lists the phases in which the Conn is a [Loader].
	Subsets Phases
	// Every is the pause between pulls, for a source that cannot wait for a
	// change. It is zero for one that can.
	Every time.Duration
	// Refetch says that an on-demand source has no stream of changes. It is never
	// pulled; each subset in use is loaded again once it is older than Every.
	Refetch bool
	// Holders says that an on-demand source follows sets of rows of its own, such as
	// buckets, and deletes a row when the last of them has let it go. The engine then keeps
	// every row that it writes, so a Load may leave the writing to the Pull after it.
	Holders bool
	// Lags says that the stream of an on-demand source may call itself up to date while it is behind
	// what a Load reads. A generation then starts over before a run comes to it with newer rows.
	Lags bool
	// IdleSubsets is the most subsets that stay stored while nobody demands them. An on-demand
	// source sets it if each one makes every request dearer. The default is 100 with Holders,
	// and otherwise 1,000, or as many as are demanded. See also [ErrTooManySubsets].
	IdleSubsets int
	// Paged says that a pull reads a list page by page, with a [Writer.Checkpoint] after each.
	// Any pull that fails at a checkpoint then goes on from it, and counts as having begun with
	// its first page. After a checkpoint, a listing may put a row again or delete it.
	Paged bool
	// PushBatch is the most mutations in one push, if the Conn is a [Pusher].
	PushBatch int
	// Groups says that a [Pusher]'s protocol knows an outbox as a group of clients, as
	// Replicache's does. One push may then mix them, and each pull reports on them all in
	// [Result.Clients]. Without it the engine delivers one client's mutations at a time.
	Groups bool
	// Confirms says that a pull or a load which does not wait has every write that the app's
	// API had accepted before it began, at least with [Request.Confirm]. It suits a source that
	// reports no transactions: such a fetch then also confirms a write whose [Receipt] names one.
	Confirms bool
}

// A Selector is a [Source] whose identity also says what it selects from its server, such as
// a filter or a list of queries. An outbox belongs to the server, so pending mutations are
// still sent after the selection has changed.
type Selector interface {
	// ServerOf returns the part of an identity that names the server. It also gets identities
	// that were stored by other sources, and returns those as they are.
	ServerOf(identity string) string
}

// A Conn fetches from a source. Its calls come one at a time, except that one Load
// may run beside one Pull while a progressive run is buffering. Each must end soon
// after its context does.
type Conn interface {
	// Pull writes what changed after req.Token, and returns at a point where the
	// data is consistent and the server has called it up to date. The engine may
	// cancel a waiting Pull that has written nothing, to do other work.
	//
	// In on-demand mode it writes only puts of whole rows and deletes, for any
	// row. The engine keeps those that a stored subset holds, but see [Info.Holders].
	Pull(ctx context.Context, req Request, w Writer) (Result, error)
	// Close is called once, after the last step has returned.
	Close() error
}

// A Loader is a [Conn] that serves subsets.
type Loader interface {
	// Load puts every row of the answer to req.Subset, in any order. It may put
	// more: the engine filters, orders and limits them again.
	Load(ctx context.Context, req LoadRequest, w Writer) (Result, error)
}

// A Request says where a pull starts. A simple source reads only Token and Wait. Early and
// Lagging allow what it need not do, and the other fields each serve one kind of source.
type Request struct {
	// Token is from the last step that was committed, or the last checkpoint. When
	// it is nil an eager or progressive source writes its whole data set, and an
	// on-demand source only finds the place from which to follow.
	Token []byte
	// Wait lets the source wait for a change. Without it the source asks the
	// server itself, not a cache in between, and returns as soon as it knows.
	Wait bool
	// Fresh says that the app waits to see all that the server had when the pull began. It is for
	// a source that must pay to prove that, as with a write. If it cannot, it sets [Result.Unprovable].
	Fresh bool
	// Confirm says that the app's API has accepted a write which this pull will confirm.
	// A source whose server lags behind that API must wait for it to catch up, or else set
	// [Result.Unproven]. One that reports transactions then returns a [Horizon], the only
	// proof of a write that changed nothing.
	Confirm bool
	// Accepted comes with Confirm, and rises whenever there is more to confirm. See [Result.Proven].
	Accepted int64
	// Awaiting comes with no Token, and says that mutations which the server has accepted await their
	// confirmation. A source that cannot tell what has become of its server since may set [Result.Restarted].
	Awaiting bool
	// Early lets the pull return before it is up to date, unless it resets. See [Result.Early].
	// With Confirm it lets a source that cannot yet prove the write commit other changes. The
	// engine then asks again, and now and then without Early, cancelling a pull that takes long.
	// A paged reset gets it too when it goes on from a checkpoint, whose rows may be old.
	Early bool
	// Lagging says that the pull only completes a load, and nobody waits for it to
	// confirm anything. A source with an open stream need not ask the server.
	Lagging bool
	// Served holds the tokens of the subsets loaded while buffering. The pull does
	// not return until it has passed them all, so that no row goes back in time.
	Served [][]byte
	// Subsets lists the stored subsets of an on-demand source, with any that this step
	// has loaded. A source can stop following one that is no longer listed.
	// It must not change the slice.
	Subsets []query.Query
	// Client names the outbox or, for a [Pusher] without [Info.Groups], the client whose mutations
	// are being sent. It changes after [ErrForgotten]. Unless the source is a Pusher, it is empty
	// until the first mutation.
	Client string
}

// A LoadRequest asks for one subset.
type LoadRequest struct {
	// Subset has a table, filter, order, start and limit, and nothing else.
	Subset query.Query
	// Rest, if not nil, is the end of a Subset with a limit: it starts after the rows that a shorter
	// window has stored, and has a lower limit. A source may load only that, if the pull that follows
	// brings the stored rows as far as the loaded ones. Later requests still list Subset.
	Rest *query.Query
	// Phase is Buffering or Streaming.
	Phase Phases
	// Token is the stream's, which is paused. The engine pulls from the token that
	// Load returns and commits both steps together. It is nil while buffering, for a
	// source that refetches, and at the start for one with [Info.Holders].
	Token []byte
	// Subsets is as in a [Request], without this one unless it is being loaded again. It is nil
	// while buffering, and for a source that refetches.
	Subsets []query.Query
	// Client is as in a [Request].
	Client string
}

// A Result is where a step ended.
type Result struct {
	// Token is stored with the rows, so it holds no credential.
	Token []byte
	// Early says that the pull stopped at a consistent point with more to come, so that
	// urgent rows show at once. The subsets that the step loaded are whole. The engine
	// commits, confirms nothing, and pulls again.
	Early bool
	// Pause says that the server will take no request for this long, as when a rate limit has
	// been used up. Once the step has committed, no process calls the source until then, whatever
	// waits for it. The engine cuts it to an hour.
	Pause time.Duration
	// Unproven answers [Request.Confirm]: the server calls the rows up to date, but they may lack
	// an accepted write. The engine commits, confirms nothing for that, and asks again later.
	Unproven bool
	// Tables, if set, names each table of a pull with its columns, so that SQL knows one that has no rows.
	// It is kept until a pull gives another.
	Tables map[string][]string
	// Unprovable answers [Request.Fresh] with why the rows may lack something. The engine commits
	// them and goes on. Only the wait for freshness fails, with [ErrUnprovable] and this text.
	Unprovable error
	// Proven is the [Request.Accepted] of an earlier pull that was unproven, once the rows have
	// all that it asked for.
	Proven int64
	// Restarted says that the server may have gone back since the request's token, as when it is
	// restored or promoted. It may then have lost writes, and given their transaction IDs to others.
	// So the engine sends again each mutation that is not yet confirmed. It is not for a [Pusher].
	Restarted bool
	// Ahead says that the pull has read some rows from the server itself, which may be newer than
	// the stream and so than the other rows. No [Receipt.Match] is then taken for a proof.
	Ahead bool
	// Transactions lists the server's transactions whose changes the pull wrote.
	Transactions []uint64
	// Horizon, if set, covers the transactions that the pull's snapshot holds.
	Horizon *Horizon
	// Applied is the number of the client's last mutation that the pull's rows reflect, or
	// 0 if that has not changed since a pull for the same client. Refused lists those up to it that had no effect.
	Applied int64
	Refused []Refusal
	// Clients is Applied for a source with [Info.Groups], by client.
	Clients map[string]int64
	// Unexplained has, by client, the number up to which the server no longer knows which
	// mutations it refused. Those that are still in the outbox become doubtful.
	Unexplained map[string]int64
}

// A Horizon is a Postgres snapshot: the transactions whose effects a copy holds
// without having seen them arrive.
type Horizon struct {
	Min        uint64   `json:"min"`                   // every ID below it is held
	Max        uint64   `json:"max"`                   // none from here on is
	InProgress []uint64 `json:"in_progress,omitempty"` // nor these between the two
}
