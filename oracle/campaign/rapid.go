package campaign

import (
	"errors"
	"flag"
	"fmt"
	"strconv"
	"sync"

	"pgregory.net/rapid"
)

// rapidFlags guards rapid's process-wide flags, the only way to seed its shrinker.
var rapidFlags sync.RWMutex

// draw returns the history that rapid generates from seed.
func draw[H any](gen *rapid.Generator[H], seed int) (history H, err error) {
	rapidFlags.RLock() // Example reads the seed flag even when it is given a seed.
	defer rapidFlags.RUnlock()
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the generator failed: %v", p)
		}
	}()
	return gen.Example(seed), nil
}

// shrink has rapid draw the history of seed again and offer ever smaller ones to fails.
// The last that fails is the smallest. The -rapid.shrinktime flag bounds the search.
func shrink[H any](gen *rapid.Generator[H], seed int, fails func(H) bool) error {
	restore, err := seedRapid(seed)
	defer restore()
	if err != nil {
		return err
	}
	rapid.Check(quiet{}, func(t *rapid.T) {
		restore() // rapid has read the seed, so other properties need not wait for the search.
		if fails(gen.Draw(t, "history")) {
			t.FailNow()
		}
	})
	return nil
}

// seedRapid sets rapid's seed until restore is first called.
func seedRapid(seed int) (restore func(), err error) {
	rapidFlags.Lock()
	seedFlag, noFile := flag.Lookup("rapid.seed"), flag.Lookup("rapid.nofailfile")
	if seedFlag == nil || noFile == nil {
		return rapidFlags.Unlock, errors.New("rapid's flags are not in flag.CommandLine")
	}
	// This flag is never restored: rapid reads it after its search, when the lock has been released.
	if noFile.Value.String() != "true" {
		err = noFile.Value.Set("true")
	}
	before := seedFlag.Value.String()
	restore = sync.OnceFunc(func() {
		_ = seedFlag.Value.Set(before) // It came from this flag, so it parses.
		rapidFlags.Unlock()
	})
	return restore, errors.Join(err, seedFlag.Value.Set(strconv.Itoa(seed)))
}

// quiet is a rapid.TB that drops rapid's own report, whose replay advice would mislead.
type quiet struct{}

func (quiet) Name() string          { return "campaign" }
func (quiet) Failed() bool          { return false }
func (quiet) Helper()               {}
func (quiet) Log(...any)            {}
func (quiet) Logf(string, ...any)   {}
func (quiet) Error(...any)          {}
func (quiet) Errorf(string, ...any) {}
func (quiet) Fatal(...any)          {}
func (quiet) Fatalf(string, ...any) {}
func (quiet) Skip(...any)           {}
func (quiet) Skipf(string, ...any)  {}
func (quiet) SkipNow()              {}
func (quiet) Fail()                 {}
func (quiet) FailNow()              {}
