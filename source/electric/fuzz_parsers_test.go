package electric

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric/internal/wire"
)

// FuzzToken checks that a token is refused as incompatible, or names a place in a log and comes back the same.
func FuzzToken(f *testing.F) {
	f.Add(`{"format":1,"handle":"h","offset":"7_inf","schema":"{}","base":{"xmin":"1","xmax":18446744073709551615,"xip_list":[2]},"ahead":[{"xmax":3}],"unreported":[4]}`)
	f.Add(`{"format":1,"handle":"h","offset":"-1"}`)
	f.Fuzz(func(t *testing.T, text string) {
		first, err := parseToken([]byte(text))
		if err != nil {
			if !errors.Is(err, source.ErrIncompatible) {
				t.Fatalf("an untyped error: %v", err)
			}
			return
		}
		show := func(t token) string {
			base := t.Base
			t.Base = nil
			return fmt.Sprintf("%+v %+v", t, base)
		}
		if back, err := parseToken(first.encode()); err != nil || !back.placed() || show(back) != show(first) {
			t.Fatalf("%s came back as %s, %v", text, back.encode(), err)
		}
	})
}

// FuzzTags checks that a stored row is held by a pattern exactly if that pattern's move-out takes its tag.
func FuzzTags(f *testing.F) {
	f.Add("a//b", uint8(2), "b")
	f.Add("1:a/b", uint8(1), "a")
	f.Fuzz(func(t *testing.T, tag string, pos uint8, value string) {
		if !utf8.ValidString(tag) || value == "" {
			return
		}
		meta, err := parseMeta((&rowMeta{Tags: []string{tag}}).encode())
		if err != nil || !slices.Equal(meta.Tags, []string{tag}) {
			t.Fatalf("%q came back as %q, %v", tag, meta.Tags, err)
		}
		rest := tag + "/"
		for range pos {
			_, rest, _ = strings.Cut(rest, "/")
		}
		want := strings.HasPrefix(rest, value+"/") && !strings.Contains(value, "/")
		held := slices.Contains(meta.holders(), holder(int(pos), value))
		if meta.move(wire.Pattern{Pos: int(pos), Value: value}, false); held != want || meta.included() == want {
			t.Fatalf("%q with %q at %d: held is %v, and the tags left are %q", tag, value, pos, held, meta.Tags)
		}
	})
}
