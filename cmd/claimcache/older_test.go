package main

import (
	"os"
	"testing"
)

func TestAFileOfAnOlderFormatIsMigratedOnlyByCommandsThatWrite(t *testing.T) {
	u := newUser(t)
	sample, err := os.ReadFile("../../testdata/format/1/cache.db")
	u.must(err)
	for _, write := range []string{"gc a.db", "drop a.db ledger"} {
		u.write("a.db", string(sample))
		u.run(1, "'claimcache gc'", "status a.db")
		u.run(0, "not damaged", "rebuild a.db")
		u.run(1, "older format 1", "rows a.db todos")
		u.run(0, "", write)
		u.run(0, "is ok", "check a.db")
	}
}
