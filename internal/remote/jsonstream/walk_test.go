package jsonstream_test

import (
	"encoding/json"
	"testing"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
)

func TestAppendUnquoteAgreesWithTheStandardLibrary(t *testing.T) {
	parts := []string{"", "a", "é", `\"`, `\\`, `\n`, `\u00e9`, `\ud83d\ude00`, `\ud800`, "\xff", "n"}
	for _, first := range parts {
		for _, second := range parts {
			for _, third := range parts {
				quoted := []byte(`"` + first + second + third + `"`)
				var want string
				if err := json.Unmarshal(quoted, &want); err != nil {
					t.Fatal(err)
				}
				if got := jsonstream.AppendUnquote(append(make([]byte, 0, 64), 'x'), quoted); string(got) != "x"+want {
					t.Errorf("%q gave %q, want x and then %q", quoted, got, want)
				}
			}
		}
	}
}
