package sourcetest

import (
	"flag"
	"fmt"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/racetest"
)

// TestMain skips TestFeed from outside, since the manual shows that test as it is written.
func TestMain(m *testing.M) {
	if flag.Parse(); racetest.Sparing() {
		fmt.Println("TestFeed is slow under the race detector, and the adapters play the same world; name it with -run to run it")
		_ = flag.Set("test.skip", "^TestFeed$") // any text is a valid value
	}
	m.Run()
}
