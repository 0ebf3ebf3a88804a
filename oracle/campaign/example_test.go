package campaign_test

import (
	"fmt"

	"github.com/claimcache/claimcache/oracle/campaign"
)

func ExampleViolated() {
	fmt.Println(campaign.Violated("HalfOpen", "a read at %d ms was admitted", 1100))
	// Output: law HalfOpen violated: a read at 1100 ms was admitted
}

func ExampleTally() {
	tally, err := campaign.NewTally(campaign.Reach{
		Fixed:  1,
		States: []campaign.State{{Name: "live", Min: 1}, {Name: "expired", Min: 1}},
	}, campaign.Replay(false))
	if err != nil {
		fmt.Println(err)
		return
	}
	trail := tally.Begin(true)
	if err := trail.Visit("live"); err != nil {
		fmt.Println(err)
	}
	trail.End()

	fmt.Println(tally)
	fmt.Println(tally.Check())
	// Output:
	// live=1 expired=0
	// declared reach not met: too few histories visit ["expired"] (steer the generator there); no fixed history visits ["expired"] (add one)
}
