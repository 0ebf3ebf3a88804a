package main

import (
	"strings"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/enginetest"
)

func TestLaterRunsResume(t *testing.T) {
	path := enginetest.Path(t)
	for _, want := range []string{
		"First sync: fetched 1000 rows.",
		"Resumed from 1000 stored rows and fetched only 2.",
		"Resumed from 1002 stored rows and fetched only 2.",
	} {
		var out strings.Builder
		if err := quickstart(enginetest.Context(t), path, &out); err != nil {
			t.Fatal(err)
		}
		if !strings.HasPrefix(out.String(), want) {
			t.Fatalf("got %q, want it to begin with %q", &out, want)
		}
	}
}
