package format

import (
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
)

func TestWhatFormat1StoredGoesToTheFirstUser(t *testing.T) {
	for _, secrets := range [][2]string{{"key=A", ""}, {"", "key=A"}} {
		ctx, db := enginetest.Context(t), reopen(t, copyOf(t, 1))
		for i, secret := range []string{secrets[0], secrets[1], secrets[0]} {
			run := syncLibrary(t, db, script{info: source.Info{Secret: secret}}, cache.Mutators(vote())) // which never answers
			status, owns := must(run.Status(ctx)), i != 1
			if status.Rows > 0 != owns || status.Unconfirmed > 0 != owns || status.Stranded > 0 == owns {
				t.Errorf("run %d of %q has %d rows and %d writes, and %d writes wait for another", i, secrets, status.Rows, status.Unconfirmed, status.Stranded)
			}
			check(t, run.Close())
		}
	}
}
