// Package wire holds the messages of the push/pull protocol, which docs/reference/protocol.md describes.
package wire

import (
	"encoding/json"
	"time"

	"github.com/claimcache/claimcache/query"
)

// Version is the pushVersion and the pullVersion.
const Version = 1

// The paths under a mount point.
const (
	PushPath = "/push"
	PullPath = "/pull"
	PokePath = "/poke"
)

// The authority's limits.
const (
	PushBytes   = 32 << 20
	PullBytes   = 32 << 20
	Mutations   = 1000 // new ones in one push
	Queries     = 1000 // in one pull
	Refusals    = 1000 // kept for one client group
	ReasonBytes = 1 << 10
	IDBytes     = 256 // of a client or a client group
)

// KeepAlive is the longest that the authority leaves a poke stream silent.
const KeepAlive = 15 * time.Second

// What a poke stream may be told of its client.
const (
	// ListenerHeader gives a stream an ID. In a pull it has that ID, a space, and a number that rises
	// whenever the queries change.
	ListenerHeader = "Claimcache-Listener"
	// Lost is the type of a poke after which that number must rise too.
	Lost = "lost"
	// GroupParameter names the group of a client that has the default queries.
	GroupParameter = "clientGroupID"
)

// The names that the protocol reserves.
const (
	// Void is the mutation that only uses up its number. The authority refuses it as [Discarded].
	Void = "claimcache.void"
	// Subset is the named query whose arguments are a query.Query.
	Subset = "claimcache.subset"
)

// Discarded is the reason for which a void mutation is refused.
const Discarded = "discarded"

// A PushRequest is the body of a push.
type PushRequest struct {
	PushVersion   int        `json:"pushVersion"`
	SchemaVersion string     `json:"schemaVersion"`
	ProfileID     string     `json:"profileID"`
	ClientGroupID string     `json:"clientGroupID"`
	Mutations     []Mutation `json:"mutations"`
}

// A Mutation is one call of a mutator. Each client counts its IDs from 1.
type Mutation struct {
	ClientID  string          `json:"clientID"`
	ID        int64           `json:"id"`
	Name      string          `json:"name"`
	Args      json.RawMessage `json:"args"`
	Timestamp float64         `json:"timestamp"`
}

// A PullRequest is the body of a pull.
type PullRequest struct {
	PullVersion   int             `json:"pullVersion"`
	SchemaVersion string          `json:"schemaVersion"`
	ProfileID     string          `json:"profileID"`
	ClientGroupID string          `json:"clientGroupID"`
	Cookie        json.RawMessage `json:"cookie"`
	// Queries is nil for the app's default queries, and empty for no rows.
	Queries []Query `json:"queries,omitzero"`
	// OnDemand says that the client understands [QueriesFailed] and PullResponse.List.
	OnDemand bool `json:"onDemand,omitempty"`
	// Base is the List of an earlier response, which Queries may refer to.
	Base string `json:"base,omitempty"`
}

// A Query is a named query with its arguments.
type Query struct {
	Name string          `json:"name,omitempty"`
	Args json.RawMessage `json:"args,omitempty"`
	// Again asks for the whole answer, even if the cookie was given for this query.
	Again bool `json:"again,omitempty"`
	// Window asks for only part of the answer. A server may ignore it.
	Window *Window `json:"window,omitempty"`
	// Kept, in place of all else, stands for some queries of the request's Base, without their Again.
	Kept *Range `json:"kept,omitempty"`
}

// A Range is the indexes from one up to another, which it does not include.
type Range struct {
	From int `json:"from"`
	To   int `json:"to"`
}

// A Window is the rows of a named query that pass a filter, and lie between two places in an order.
type Window struct {
	Filter  query.Filter    `json:"filter,omitzero"`
	Order   []query.Sort    `json:"order,omitempty"`
	Start   *query.Position `json:"start,omitempty"`   // only rows after this one
	Through *query.Position `json:"through,omitempty"` // and up to this one
	// Take, in place of Through, has the server end the window at that many rows, and say where that is.
	Take int `json:"take,omitempty"`
	// From says that the client has the rows up to here through another listed window. Take counts those after it.
	From *query.Position `json:"from,omitempty"`
}

// An End is where the server has ended a window that had a Take.
type End struct {
	Query   int             `json:"query"`   // its index in the request
	Through *query.Position `json:"through"` // nil if it has fewer rows, and so no end
}

// A PullResponse answers a pull that did not end in a [Failure].
type PullResponse struct {
	Cookie json.RawMessage `json:"cookie"`
	Progress
	Ends []End `json:"ends,omitempty"`
	// List names the request's queries, if the server will remember them for a while.
	List  string      `json:"list,omitempty"`
	Patch []Operation `json:"patch"`
}

// Progress is what a pull tells of the mutations of a group's clients.
type Progress struct {
	LastMutationIDChanges map[string]int64 `json:"lastMutationIDChanges"`
	Refusals              []Refusal        `json:"refusals,omitempty"`
	// Unexplained has, by client, the last ID that may have been refused though Refusals lacks it.
	Unexplained map[string]int64 `json:"unexplained,omitempty"`
}

// A Refusal says why a mutation had no effect.
type Refusal struct {
	ClientID string `json:"clientID"`
	ID       int64  `json:"id"`
	Reason   string `json:"reason"`
	Code     string `json:"code,omitempty"` // a mutate.Code
}

// An Operation is one step of a patch.
type Operation struct {
	Op    string          `json:"op"`
	Key   string          `json:"key"`
	Value json.RawMessage `json:"value,omitempty"`
	// Merge and Constrain belong to an update, which the authority never sends.
	Merge     json.RawMessage `json:"merge,omitempty"`
	Constrain []string        `json:"constrain,omitzero"`
}

// What an [Operation] does.
const (
	OpPut    = "put"
	OpDel    = "del"
	OpClear  = "clear"
	OpUpdate = "update"
)

// A Failure is the body of a request that was turned down.
type Failure struct {
	Error       string `json:"error"`
	VersionType string `json:"versionType,omitempty"` // "push", "pull" or "schema"
	Detail      string `json:"detail,omitempty"`
	Queries     []int  `json:"queries,omitempty"` // the indexes of those that failed
}

// The errors that come with status 200.
const (
	ClientStateNotFound = "ClientStateNotFound"
	VersionNotSupported = "VersionNotSupported"
	ListNotFound        = "ListNotFound"
	QueriesFailed       = "QueriesFailed"
)
