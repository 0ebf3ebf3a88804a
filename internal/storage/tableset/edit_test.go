package tableset_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/tableset"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/source"
)

// A load edits a hidden set, beside a map that has what the set should.
type load struct {
	*store
	model map[[2]string]source.Row
}

var (
	someTables  = []string{"", "t", "t\x00"}
	someKeys    = []string{"", "a", "a\x00", "b", "c", "d"}
	someHolders = []string{"A", "A\x00", `"B"`}
)

func (l *load) edit(t *rapid.T) {
	editor := l.Edit()
	check(t, editor.Expect(rapid.SampledFrom([]int{0, 5000}).Draw(t, "expected")))
	table := rapid.SampledFrom(someTables).Draw(t, "table")
	for _, key := range rapid.SliceOfDistinct(rapid.SampledFrom(someKeys), rapid.ID).Draw(t, "keys") {
		name := [2]string{table, key}
		row := source.Row{Table: table, Key: key, Value: fmt.Appendf(nil, `{"a":%d}`, rapid.IntRange(0, 2).Draw(t, "a"))}
		row.Holders = slices.Sorted(slices.Values(rapid.SliceOfDistinct(rapid.SampledFrom(someHolders), rapid.ID).Draw(t, "holders")))
		old, had := l.model[name]
		c, want := change.PutOf(row), string(old.Value) != string(row.Value)
		l.model[name] = row
		if rapid.IntRange(0, 3).Draw(t, "delete") == 0 {
			c, want = change.Deletion(table, key), had
			delete(l.model, name)
		}
		if differs, err := editor.Apply(c); err != nil || differs != want {
			t.Fatalf("%q: differs is %v, with %v", name, differs, err)
		}
	}
	check(t, editor.Flush())
	l.readTail(t)
}

func (l *load) readTail(t *rapid.T) {
	tail, err := l.ReadTail()
	check(t, err)
	l.Tail = tail
}

func (l *load) rollBack(t *rapid.T) {
	before := maps.Clone(l.model)
	_, err := l.Tx.Exec(`SAVEPOINT step`)
	check(t, err)
	l.edit(t)
	for _, statement := range []string{`ROLLBACK TO step`, `RELEASE step`} {
		_, err = l.Tx.Exec(statement)
		check(t, err)
	}
	l.model = before
	l.readTail(t)
}

// indexTail adds no more than so many entries. With all of them added, the tail ends.
func (l *load) indexTail(t *rapid.T, most int) {
	if l.Tail == 0 {
		return
	}
	entries, err := l.TailEntries()
	check(t, err)
	defer entries.Close()
	cutOff := errors.New("cut off")
	err = entries.Batches(func(batch []tableset.Entry) error {
		check(t, l.Add(batch[:min(most, len(batch))]))
		if len(batch) > most {
			return cutOff
		}
		return nil
	})
	if err == nil {
		check(t, l.EndTail())
		l.Tail = 0
	}
}

func (l *load) restart(t *rapid.T) {
	d, err := l.ReadDirectory()
	check(t, err)
	l.Directory = d
}

func (l *load) findsEachRow(t *rapid.T) {
	for _, table := range someTables {
		for _, key := range someKeys {
			want, there := l.model[[2]string{table, key}]
			got, found, err := l.Lookup(table, key)
			if err != nil || found != there || fmt.Sprintf("%q", got.Row) != fmt.Sprintf("%q", want) || there && l.Directory.Lacks(table, key) {
				t.Fatalf("got %q and %v, want %q", got.Row, err, want)
			}
		}
	}
}

func (l *load) isSound(t *rapid.T) {
	if faults, err := l.Check(false); err != nil || faults != nil {
		t.Fatal(faults, err)
	}
	for _, holder := range someHolders {
		want := 0
		for _, row := range l.model {
			if slices.Contains(row.Holders, holder) {
				want++
			}
		}
		if held, err := l.Held(holder, nil); err != nil || len(held) != want {
			t.Fatalf("%q holds %d rows, want %d: %v", holder, len(held), want, err)
		}
	}
}

func TestALoadEndsWithTheEntriesOfItsRowsHoweverItIsCutOff(t *testing.T) {
	s := open(t)
	seeded.Check(t, func(t *rapid.T) {
		s.fill(t, nil, on("a"))
		l := &load{s, map[[2]string]source.Row{}}
		l.restart(t)
		t.Repeat(map[string]func(*rapid.T){
			"":          l.findsEachRow,
			"edit":      l.edit,
			"roll back": l.rollBack,
			"restart":   l.restart,
			"cut off":   func(t *rapid.T) { l.indexTail(t, rapid.IntRange(0, 20).Draw(t, "entries")) },
			"thin": func(t *rapid.T) {
				l.indexTail(t, 1000)
				l.isSound(t)
				if rapid.IntRange(0, 9).Draw(t, "seldom") == 9 { // since its filter is large
					l.Directory.Thin()
				}
			},
		})
		l.indexTail(t, 1000)
		l.isSound(t)
	})
}

func TestDrainingLeavesNothingOfASetAndAllOfItsNeighbours(t *testing.T) {
	s := open(t)
	var sets []tableset.Set
	for _, rows := range [][]querymodel.Row{grid("")[:9], append(grid(""), grid("t")...), grid("")[:9]} {
		s.fill(t, rows, on("a"))
		sets = append(sets, s.Set)
	}
	steps := 0
	for gone := false; !gone; steps++ {
		var err error
		gone, err = sets[1].Drain()
		check(t, err)
	}
	strays, err := tableset.Strays(s.Tx)
	if err != nil || strays != nil || steps < 3 {
		t.Errorf("after %d steps: %q, %v", steps, strays, err)
	}
	for _, set := range []tableset.Set{sets[0], sets[2]} {
		if faults, err := set.Check(false); err != nil || faults != nil {
			t.Error(faults, err)
		}
	}
}

// Stored files have these bytes.
func TestEntriesAreStable(t *testing.T) {
	s := open(t)
	s.fill(t, nil, on("s", "b"))
	editor := s.Edit()
	_, err := editor.Apply(change.PutOf(source.Row{Table: "t", Key: "k", Value: []byte(`{"s":"x","b":true}`), Holders: []string{"h"}}))
	check(t, errors.Join(err, editor.Flush()))
	var got []string
	check(t, s.Tx.Select(&got, `SELECT hex(entry) || ' ' || number FROM index_entries ORDER BY entry`))
	if want := []string{"0101007400016B 1", "0101016800017400016B 1", "0101027400010278000103746B 1"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
