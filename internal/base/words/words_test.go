package words_test

import (
	"fmt"
	"testing"

	"github.com/claimcache/claimcache/internal/base/words"
)

func TestParse(t *testing.T) {
	for typed, want := range map[string]string{
		"":                      "[]",
		"Crème BRÛ":             "[{[creme] false} {[bru] true}]",
		"⚠️Crash Acme™":         "[{[crash] false} {[acme] false}]",
		"サーハーAPI":               "[{[サ ー ハ ー api] true}]",
		"Łódź KØBENHAVN Ꭰꭰ":     "[{[lodz] false} {[kobenhavn] false} {[ꭰꭰ] true}]",
		"Straße ":               "[{[strasse] false}]",
		`“Red  Fox” e-mail`:     "[{[red fox] false} {[e mail] true}]",
		`a" OR b*) NEAR(`:       "[{[a] false} {[or b near] false}]",
		"東京タワー":                 "[{[東 京 タ ワ ー] true}]",
		"किताब ﬁn İstanbul\xff": "[{[किताब] false} {[fin] false} {[istanbul] false}]",
	} {
		if got := fmt.Sprint(words.Parse(typed)); got != want {
			t.Errorf("%q gives %s, want %s", typed, got, want)
		}
	}
}
