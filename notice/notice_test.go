package notice_test

import (
	"testing"

	"github.com/claimcache/claimcache/notice"
)

// Each test has the name of the action in tla/ClaimCache.tla whose rule it checks.

func TestDeliver(t *testing.T) {
	for name, c := range map[string]struct {
		physicalID        string
		version           int64
		applied, withKeys bool
		then              int64
	}{
		"the next version":              {"b", 6, true, true, 6},
		"after a lost notice":           {"b", 8, true, false, 8},
		"a second time":                 {"b", 5, false, false, 5},
		"overtaken":                     {"b", 4, false, false, 5},
		"late, with the next version":   {"a", 6, false, false, 5},
		"late, with a far later number": {"a", 99, false, false, 5},
	} {
		var router notice.Router
		router.Bind("b", 5, func() {})
		var calls int
		var withKeys bool
		n := notice.Notice{PhysicalID: c.physicalID, Version: c.version, Keys: map[string][]string{"": {"k"}}}
		applied := router.Route(n, func(n notice.Notice) { calls, withKeys = calls+1, n.Keys != nil })
		physicalID, version := router.Position()
		if applied != c.applied || (calls == 1) != c.applied || withKeys != c.withKeys || physicalID != "b" || version != c.then {
			t.Errorf("RouteByID: %s: applied is %v in %d calls, withKeys is %v, and it is at %s %d", name, applied, calls, withKeys, physicalID, version)
		}
	}
}

// The race detector checks that a notice's effect and a rotation's never overlap.
func TestBind(t *testing.T) {
	var router notice.Router
	bound := "a"
	router.Bind("a", 0, func() {})
	rotated := make(chan struct{})
	go func() {
		defer close(rotated)
		router.Bind("b", 0, func() { bound = "b" })
	}()
	for version := range int64(1000) {
		router.Route(notice.Notice{PhysicalID: "a", Version: version + 1}, func(notice.Notice) {
			if bound != "a" {
				t.Error("RouteByID: a notice took effect after the rotation")
			}
		})
	}
	<-rotated
	if physicalID, version := router.Position(); physicalID != "b" || version != 0 {
		t.Errorf("it is at %s %d", physicalID, version)
	}
}
