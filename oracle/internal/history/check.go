package history

import (
	"errors"
	"slices"

	"github.com/claimcache/claimcache/oracle/campaign"
)

// A checker returns the first fact that breaks its law.
type checker struct {
	law   string
	check func(*model) error
}

// checkers lists the laws with causes before their consequences, since a campaign shrinks to the first law
// broken.
func checkers() []checker {
	return []checker{
		{"ExactlyOnce", exactlyOnce},
		{"Durability", durability},
		{"Permissions", permissions},
		{"AtomicVisibility", atomicVisibility},
		{"NoCycle", noCycle},
		{"MonotonicSessions", monotonicSessions},
		{"ReadYourWrites", readYourWrites},
		{"Convergence", convergence},
		{"SameAnswers", sameAnswers},
	}
}

// Check returns a [campaign.Violation] for each law that h breaks, joined. If it breaks none
// but proves nothing, as when no fault struck, that is an error of another type.
func Check(h History) error {
	m, err := newModel(h)
	if err != nil {
		return err
	}
	var broken []error
	for _, c := range checkers() {
		if err := c.check(m); err != nil {
			broken = append(broken, campaign.Violated(c.law, "%v", err))
		}
	}
	if broken != nil {
		return errors.Join(broken...)
	}
	return h.counts()
}

// counts returns an error if the run proves nothing, even though it broke no law.
func (h History) counts() error {
	writes := map[string]bool{}
	for _, txn := range h.Txns {
		writes[txn.Copy] = true
	}
	// A client that writes pulls after each push, so it would converge even if it never heard of others'
	// writes. Some client must only read.
	onlyReads := func(s Session) bool {
		return !writes[s.Copy] && slices.ContainsFunc(s.Views, func(v View) bool { return h.precedesMarker(v.Got) })
	}
	switch {
	case len(h.Markers) == 0:
		return errors.New("the run has no marker, so convergence was not judged")
	case !slices.ContainsFunc(h.Sessions, onlyReads):
		return errors.New("every client writes; add one that only reads")
	case !slices.ContainsFunc(h.Faults, func(f Fault) bool { return f.Struck != 0 }):
		return errors.New("no fault struck")
	}
	return nil
}

// precedesMarker reports whether an event came before the first marker. The brand-new clients start only
// after that.
func (h History) precedesMarker(at Stamp) bool { return at < h.Txns[h.Markers[0].Txn].Earliest }
