package spool

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/testkit/seeded"
)

func TestASorterIsAStableSortHoweverItSpills(t *testing.T) {
	type record struct{ key, row string }
	keys := rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"", "\x00", "prefix: ", "\xff"}).Draw(t, "prefix") + rapid.StringOfN(rapid.RuneFrom([]rune("\x00aé")), 0, 3, -1).Draw(t, "rest")
	})
	seeded.Check(t, func(t *rapid.T) {
		var s Sorter
		defer s.Close()
		var want []record
		for i, key := range rapid.SliceOf(keys).Draw(t, "keys") {
			r := record{key, strings.Repeat(fmt.Sprint(i, ","), rapid.SampledFrom([]int{0, 1, 100, 40_000}).Draw(t, "size"))}
			want = append(want, r)
			err := s.Add([]byte(r.key), []byte(r.row))
			if err == nil && rapid.IntRange(0, 4).Draw(t, "spill") == 4 {
				err = s.spill()
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		slices.SortStableFunc(want, func(a, b record) int { return strings.Compare(a.key, b.key) })
		var got [][]byte
		err := s.Each(func(_, row []byte) error { got = append(got, bytes.Clone(row)); return nil })
		if err != nil || !slices.EqualFunc(got, want, func(row []byte, r record) bool { return string(row) == r.row }) {
			t.Fatalf("got %.12q, %v; want %.12q", got, err, want)
		}
	})
}
