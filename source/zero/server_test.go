package zero_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/source/zero"
)

// Identities are stored, so this text must not change.
func TestIdentity(t *testing.T) {
	src := withPairs("https://example.com/zero?token=hush", zero.Query{Name: "mine"}, zero.Query{Name: "mine"})
	src.UserID = "a b"
	info, err := src.Describe()
	const server = "https://example.com/zero/sync/connect?userID=a+b"
	if want := server + ` "all"[{"table":"pairs"}] "mine"[] keys "items"["num"] "pairs"["name" "rank"]`; err != nil || info.Identity != want {
		t.Errorf("got %s and %v, want %s", info.Identity, err, want)
	}
	const foreign = `https://example.com/pull "mine"`
	if got := src.ServerOf(info.Identity); got != server || src.ServerOf(foreign) != foreign {
		t.Errorf("its server is %s, and another source's is %s", got, src.ServerOf(foreign))
	}
}

func TestBadSettings(t *testing.T) {
	for want, spoil := range map[string]func(*zero.Server){
		"http://":           func(s *zero.Server) { s.URL = "ws://example.com" },
		"primary key":       func(s *zero.Server) { s.Keys = nil },
		"each named once":   func(s *zero.Server) { s.Keys["items"] = []string{"a", "a"} },
		"one or more":       func(s *zero.Server) { s.Keys["items"] = nil },
		"either":            func(s *zero.Server) { s.OnDemand = byGroup },
		"Queries or":        func(s *zero.Server) { s.Queries = nil },
		"would round":       func(s *zero.Server) { s.Queries[0].Args = object{"ids": []int64{1, 1<<53 + 1}} },
		"round the decimal": func(s *zero.Server) { s.Queries[0].Args = json.Number("1.000000000000000001") },
		"needs a name":      func(s *zero.Server) { s.Queries[0].Name = "" },
		"the argument of t": func(s *zero.Server) { s.Queries[0].Args = byGroup },
	} {
		src := items("https://example.com", all("items"))
		spoil(&src)
		if _, err := src.Describe(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
