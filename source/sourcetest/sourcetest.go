// Package sourcetest checks an adapter against the laws between a source and the engine.
//
//	sourcetest.Run(t, sourcetest.Harness{Name: "mine", Mode: source.Eager, Start: start})
//
// Each history starts a [Backend], syncs it into a new SQLite file through the real engine,
// and compares what live queries show with a model of the server. See docs/sources/adapters.md.
package sourcetest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/source"
)

// A Harness declares one adapter in one mode, and starts servers for it.
type Harness struct {
	// Name names the adapter in test names and tables.
	Name string
	// Mode must be the one that the source describes.
	Mode source.Mode
	// Table is the table that the adapter puts rows in.
	Table string
	// Window is how long a change may take to show unasked, on the engine's clock. The
	// default is the source's Info.Every.
	Window time.Duration
	// Lacks gives the reason for each capability that is missing. Only the histories that
	// need one are left out. Every other capability is taken as declared, and is checked.
	Lacks map[Capability]string
	// Restricts says that an on-demand server can be made to limit and to refuse subsets, by
	// [Backend.Limit] and [Backend.Refuse]. Without it the histories that need that are left out.
	Restricts bool
	// Start returns a server that has no rows, for one history. It stops it in t.Cleanup.
	// An adapter that uses Env.Client is behind gate already.
	Start func(t testing.TB, gate *Gate) Backend
}

// A Backend is a server and the source that copies it. Its functions go straight to the
// server, not through the gate, and return once a new request would see their effect.
// They may be called from any goroutine.
type Backend struct {
	Source source.Source
	// Options are added to the run's, as for credentials or the adapter's own [cache.Send].
	Options []cache.Option

	// Insert adds a row, Update replaces the one with the same Num, and Delete removes it.
	// A receipt is zero unless the adapter has [Transactions] or needs a match.
	Insert, Update, Delete func(Row) (source.Receipt, error)
	// Reset keeps the rows and makes every token so far start over. It is nil if the
	// harness lacks [Resets].
	Reset func() error
	// Acquired counts what the adapter has acquired for subsets, less what it has given
	// back. It is nil if the harness lacks [Subscriptions] or is not on demand.
	Acquired func() int
	// Limit makes the server follow no more than so many subsets at once, or any number for 0.
	// Refuse makes it refuse, or serve again, the subset of the rows that have one Group. Both
	// are needed only with [Harness.Restricts].
	Limit  func(subsets int) error
	Refuse func(group int, refused bool) error
}

// A Row is what the suite stores. The adapter's key for it is Num in decimal. Its JSON may
// have further fields.
type Row struct {
	Num    int `json:"num"`
	Group  int `json:"grp"`
	Pos    int `json:"pos"`
	Parent int `json:"parent"`
	Rev    int `json:"rev"`
}

// A Capability is something that a protocol can do, or that a harness can make it do.
type Capability string

// The capabilities.
const (
	// Holds says that the adapter's requests pass the [Gate].
	Holds Capability = "holds"
	// Resets says that the harness can make the server tell its clients to start over.
	Resets Capability = "resets"
	// Cancellation says that a call ends when its context does, without the server's help.
	Cancellation Capability = "cancellation"
	// Resume says that a restart fetches what changed, not every row.
	Resume Capability = "resume"
	// Buffering says that a progressive source serves subsets during its first whole set.
	Buffering Capability = "buffering"
	// OrderedLoading says that an on-demand source leaves order and limit to its server.
	OrderedLoading Capability = "ordered loading"
	// Subscriptions says that an on-demand source acquires something for each subset.
	Subscriptions Capability = "subscriptions"
	// Writes says that a mutation can reach the server. The suite makes a mutate.Update of
	// a whole row. Unless the source pushes or has its own Send, that calls Backend.Update.
	Writes Capability = "writes"
	// Transactions says that receipts and pulls carry transaction IDs.
	Transactions Capability = "transactions"
)

func capabilities() []Capability {
	return []Capability{Holds, Resets, Cancellation, Resume, Buffering, OrderedLoading, Subscriptions, Writes, Transactions}
}

// Run checks each harness against every law, in a subtest for each. Harnesses run in
// parallel, and the histories of one harness one after another.
func Run(t *testing.T, harnesses ...Harness) {
	t.Helper()
	for _, h := range harnesses {
		t.Run(h.Name+" "+string(h.Mode), func(t *testing.T) {
			t.Parallel()
			if err := h.validate(); err != nil {
				t.Fatal(err)
			}
			for _, l := range laws() {
				t.Run(l.name, func(t *testing.T) {
					switch played, inMode := l.scenesFor(h); {
					case inMode == 0:
						t.Skipf("the law does not concern the %s mode", h.Mode)
					case len(played) == 0:
						t.Skipf("the harness lacks %s", h.reasons())
					}
					campaign.Run(t, l.property(h, testing.Short()))
				})
			}
		})
	}
}

func (h Harness) has(c Capability) bool { return h.Lacks[c] == "" }

func (h Harness) validate() error {
	switch {
	case h.Name == "" || h.Start == nil:
		return errors.New("a harness needs a Name and Start")
	case !slices.Contains([]source.Mode{source.Eager, source.OnDemand, source.Progressive}, h.Mode):
		return fmt.Errorf("the harness has the mode %q; use source.Eager, OnDemand or Progressive", h.Mode)
	case h.Window < 0:
		return errors.New("the harness has a negative Window")
	}
	for c, reason := range h.Lacks {
		if !slices.Contains(capabilities(), c) {
			return fmt.Errorf("the harness lacks %q, which is not a capability", c)
		}
		if strings.TrimSpace(reason) == "" {
			return fmt.Errorf("the harness lacks %s without a reason; write it down", c)
		}
	}
	return nil
}

// agrees compares the declarations with what the backend and its source show.
func (h Harness) agrees(b Backend, info source.Info) error {
	mode := info.Mode
	if mode == "" {
		mode = source.Eager
	}
	switch {
	case b.Insert == nil || b.Update == nil || b.Delete == nil:
		return errors.New("a backend needs Insert, Update and Delete")
	case h.Restricts && (b.Limit == nil || b.Refuse == nil):
		return errors.New("a harness with Restricts needs a backend with Limit and Refuse")
	case mode != h.Mode:
		return fmt.Errorf("the harness declares the mode %q, and its source %q", h.Mode, mode)
	case mode == source.OnDemand && info.Subsets&source.Streaming == 0:
		return errors.New("an on-demand source must declare subsets in the Streaming phase")
	}
	return errors.Join(
		h.shows(Resets, true, b.Reset != nil),
		h.shows(Subscriptions, mode == source.OnDemand, b.Acquired != nil),
		h.shows(Buffering, mode == source.Progressive, info.Subsets&source.Buffering != 0),
		h.shows(Writes, sends(b.Source, info), true),
	)
}

// shows compares a declaration with what was seen, if that is known.
func (h Harness) shows(c Capability, known, seen bool) error {
	switch {
	case !known || h.has(c) == seen:
		return nil
	case seen:
		return fmt.Errorf("the harness says that it lacks %s, but it has that; take it out of Lacks", c)
	}
	return fmt.Errorf("the harness shows no %s; supply that, or give the reason in Lacks", c)
}
