package resume_test

import (
	"fmt"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/resume"
	"github.com/claimcache/claimcache/source"
)

func ExampleSnapshot_Decide() {
	for _, evidence := range []generation.Evidence{generation.Unknown, generation.Complete, generation.Incompatible} {
		at := resume.Snapshot{Evidence: evidence, Token: []byte("17")} // as from cache.Claim.Resume
		switch at.Decide(source.Eager) {
		case resume.Resume:
			fmt.Printf("%s: fetch what follows %s\n", evidence, at.Token)
		case resume.Reload:
			fmt.Printf("%s: fetch everything into a reset\n", evidence)
		case resume.Rotate:
			fmt.Printf("%s: take a new claim\n", evidence)
		}
	}
	// Output:
	// unknown: fetch everything into a reset
	// complete: fetch what follows 17
	// incompatible: take a new claim
}
