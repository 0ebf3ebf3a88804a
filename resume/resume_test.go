package resume_test

import (
	"testing"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/resume"
	"github.com/claimcache/claimcache/source"
)

// Each group has the name of the action in tla/ClaimCache.tla that its decision leads to.
func TestDecide(t *testing.T) {
	type stand struct {
		evidence generation.Evidence
		mode     source.Mode
		resync   bool
	}
	for action, c := range map[string]struct {
		want   resume.Decision
		stands []stand
	}{
		"Commit": {resume.Resume, []stand{
			{generation.Complete, source.Eager, false},
			{generation.Complete, source.Progressive, false},
			{generation.Unknown, source.OnDemand, false},
		}},
		"BeginReset": {resume.Reload, []stand{
			{generation.Unknown, source.Eager, false},
			{generation.Unknown, source.Progressive, false},
			{generation.Complete, source.Eager, true},
			{generation.Unknown, source.OnDemand, true},
		}},
		"Reopen": {resume.Rotate, []stand{
			{generation.Incompatible, source.Eager, false},
			{generation.Incompatible, source.OnDemand, false},
			{generation.Incompatible, source.Eager, true},
		}},
	} {
		t.Run(action, func(t *testing.T) {
			for _, s := range c.stands {
				snapshot := resume.Snapshot{Evidence: s.evidence, Resync: s.resync, Version: 3, Token: []byte("proves nothing")}
				if got := snapshot.Decide(s.mode); got != c.want {
					t.Errorf("HonestEvidence: %+v: got %s, want %s", s, got, c.want)
				}
			}
		})
	}
}
