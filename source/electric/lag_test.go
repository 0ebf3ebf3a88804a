package electric_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
	"github.com/claimcache/claimcache/source/electric/internal/recording"
)

func TestARowThatHadLeftASubsetDoesNotAppear(t *testing.T) {
	for name, c := range map[string]struct {
		subset query.Query
		want   string // the rows that are stored once the log has brought 2 and 9
	}{
		"a filter":              {query.Eq("v", "in"), "[5]"},
		"a window that is full": {query.Eq("v", "in").OrderBy("id").Limit(1), "[5 9]"}, // 9 may be right, and is out of sight
		"a window that is not":  {query.Eq("v", "in").OrderBy("id").Limit(2), "[5]"},
	} {
		recorded, p := newPlayer(t), newPuller(t, source.OnDemand, electrictest.Options{})
		recorded.subset = made("0_inf")
		recorded.subset.Body = `{"metadata":{"xmin":"20","xmax":"20","database_lsn":"900"},"data":[{"value":{"id":"5","v":"in"},"headers":{"operation":"insert"}}]}`
		recorded.give(made("0_inf", upToDate))
		p.open(electric.Shape{URL: recorded.url, Table: "t", Mode: source.OnDemand})
		p.load(c.subset)
		const enters = `{"value":{"id":"%d","v":"in"},"headers":{"operation":"update","txids":[%d]}}`
		recorded.give(made("1_0", fmt.Sprintf(enters, 2, 10), fmt.Sprintf(enters, 9, 11), upToDate))
		p.pull(source.Request{Subsets: []query.Query{c.subset}})
		if got := fmt.Sprint(slices.Sorted(maps.Keys(p.stored))); got != c.want {
			t.Errorf("%s: it has %s, want %s", name, got, c.want)
		}
		recorded.give(made("2_0", fmt.Sprintf(enters, 2, 20), upToDate))
		if p.pull(source.Request{Subsets: []query.Query{c.subset}}); p.stored["2"].Value == nil {
			t.Errorf("%s: a change after the snapshot was skipped", name)
		}
	}
}

func TestTheNewerOfAMoveInAndASubsetWins(t *testing.T) {
	for taken, want := range map[int]string{15: "subset", 25: "move-in"} {
		recorded, p := newPlayer(t), newPuller(t, source.OnDemand, electrictest.Options{})
		const row = `{"value":{"id":"1","v":%q},"headers":{"operation":"insert","tags":["x"],"active_conditions":[true]}}`
		recorded.subset = made("0_inf")
		recorded.subset.Body = `{"metadata":{"xmin":"20","xmax":"20","database_lsn":"900"},"data":[` + fmt.Sprintf(row, "subset") + `]}`
		recorded.give(made("0_inf", upToDate))
		p.open(electric.Shape{URL: recorded.url, Table: "t", Mode: source.OnDemand})
		p.load(query.All())
		recorded.give(made("1_0", fmt.Sprintf(row, "move-in")), // its snapshot comes in the next response
			made("1_1", fmt.Sprintf(`{"headers":{"control":"snapshot-end","xmin":"%d","xmax":"%[1]d"}}`, taken), upToDate))
		if p.pull(source.Request{}); !bytes.Contains(p.stored["1"].Value, []byte(want)) {
			t.Errorf("after a move-in at %d the row is %s", taken, p.stored["1"].Value)
		}
	}
}

func TestAMoveOutSparesOnlyTheRowsOfASubsetThatHasSeenIt(t *testing.T) {
	const (
		snapshot = `{"metadata":{"xmin":"%d","xmax":"%[1]d","database_lsn":"900"},"data":[%s]}`
		row      = `{"value":{"id":"%d"},"headers":{"operation":"insert","tags":["x"],"active_conditions":[true]}}`
	)
	recorded, p := newPlayer(t), newPuller(t, source.OnDemand, electrictest.Options{})
	recorded.subset = made("0_inf")
	recorded.give(made("0_inf", upToDate))
	p.open(electric.Shape{URL: recorded.url, Table: "t", Mode: source.OnDemand})
	for _, load := range []struct{ id, taken int }{{1, 5}, {3, 5}, {5, 5}, {2, 20}, {4, 20}} {
		recorded.subset.Body = fmt.Sprintf(snapshot, load.taken, fmt.Sprintf(row, load.id))
		p.load(query.Eq("id", load.id))
	}
	recorded.give(made("1_0", `{"headers":{"event":"move-out","patterns":[{"pos":0,"value":"x"}],"txids":[10]}}`, upToDate))
	p.pull(source.Request{})
	if got := fmt.Sprint(slices.Sorted(maps.Keys(p.stored))); got != "[2 4]" {
		t.Errorf("it has %s, want [2 4]", got)
	}
}

// Postgres streams a commit before its snapshots see it, for as long as a synchronous standby takes.
func TestNoSubsetIsTakenFromASnapshotThatIsBehindTheLog(t *testing.T) {
	const row = `{"value":{"id":"1","v":"old"},"headers":{"operation":"insert"}}`
	for _, c := range []struct {
		snapshot, rows string
		behind         bool
	}{
		{`"xmin":"12","xmax":"12"`, "", true},
		{`"xmin":"12","xmax":"14","xip_list":["12"]`, row, true},
		{`"xmin":"11","xmax":"13","xip_list":["11"]`, "", false},
	} {
		recorded, p := newPlayer(t), newPuller(t, source.OnDemand, electrictest.Options{})
		recorded.subset = made("1_0")
		recorded.subset.Body = `{"metadata":{` + c.snapshot + `,"database_lsn":"900"},"data":[` + c.rows + `]}`
		recorded.give(made("0_inf", upToDate))
		p.open(electric.Shape{URL: recorded.url, Table: "t", Mode: source.OnDemand})
		recorded.give(made("1_0", `{"value":{"id":"1","v":"new"},"headers":{"operation":"update","txids":[12]}}`, upToDate))
		p.pull(source.Request{})

		_, err := p.conn.(source.Loader).Load(p.ctx, source.LoadRequest{Subset: query.All(), Phase: source.Streaming, Token: p.token}, p)
		if (err != nil) != c.behind || errors.Is(err, source.ErrPermanent) || !bytes.Contains(p.stored["1"].Value, []byte("new")) {
			t.Errorf("at %s the load ended with %v, and the row is %s", c.snapshot, err, p.stored["1"].Value)
		}
	}
}

// The log's IDs have 32 bits and a snapshot's 64, and on demand the log may speak first.
func TestAfterAWraparoundTheLogIsPlacedByTheFirstSnapshot(t *testing.T) {
	const (
		epoch    = 3 << 32
		snapshot = `{"metadata":{"xmin":"%d","xmax":"%[1]d","database_lsn":"900"},"data":[{"value":{"id":"1","v":"loaded"},"headers":{"operation":"insert"}}]}`
		logged   = `{"value":{"id":"%d","v":"logged"},"headers":{"operation":"update","txids":[%d]}}`
	)
	recorded, p := newPlayer(t), newPuller(t, source.OnDemand, electrictest.Options{})
	recorded.give(made("0_inf", upToDate))
	p.open(electric.Shape{URL: recorded.url, Table: "t", Mode: source.OnDemand})
	recorded.give(made("1_0", fmt.Sprintf(logged, 2, 12), upToDate))
	p.pull(source.Request{})

	recorded.subset = made("1_0")
	recorded.subset.Body = fmt.Sprintf(snapshot, uint64(epoch+12))
	if _, err := p.conn.(source.Loader).Load(p.ctx, source.LoadRequest{Subset: query.All(), Phase: source.Streaming, Token: p.token}, p); err == nil {
		t.Error("a snapshot that is behind the log was taken")
	}
	recorded.subset.Body = fmt.Sprintf(snapshot, uint64(epoch+20))
	p.load(query.All())
	recorded.give(made("2_0", fmt.Sprintf(logged, 1, 25), upToDate))
	if p.pull(source.Request{Subsets: []query.Query{query.All()}}); !bytes.Contains(p.stored["1"].Value, []byte("logged")) {
		t.Errorf("a change after the snapshot was skipped: the row is %s", p.stored["1"].Value)
	}
}

func TestAnUpdateThatOnlyRemovesATagLetsTheRowMoveOut(t *testing.T) {
	recorded, p := newPlayer(t), newPuller(t, source.OnDemand, electrictest.Options{})
	recorded.give(made("0_inf", upToDate))
	p.open(electric.Shape{URL: recorded.url, Table: "t", Mode: source.OnDemand})
	recorded.give(made("1_0",
		`{"value":{"id":"1","v":"x"},"headers":{"operation":"insert","txids":[10],"tags":["a","b"]}}`,
		`{"value":{"id":"1","v":"y"},"headers":{"operation":"update","txids":[11],"removed_tags":["a"]}}`, upToDate))
	p.pull(source.Request{})
	if got := fmt.Sprint(p.stored["1"].Holders); got != "[0:b]" {
		t.Errorf("the row is held by %s, want [0:b]", got)
	}
	recorded.give(made("2_0", `{"headers":{"event":"move-out","patterns":[{"pos":0,"value":"b"}],"txids":[12]}}`, upToDate))
	if p.pull(source.Request{}); len(p.stored) > 0 {
		t.Errorf("it still has %v", p.stored)
	}
}

func TestRowsInAnotherSpellingAreLoadedAgain(t *testing.T) {
	p := newPuller(t, source.Eager, electrictest.Options{})
	p.ok(p.srv.CreateTable("flags", "id int primary key, ok flag"))
	p.tx(p.srv.Insert("flags", Row{"id": 1, "ok": "t"}))
	shape := electric.Shape{URL: p.srv.URL, Table: "flags"}
	p.open(shape)
	stored := p.token
	shape.Domains = map[string]string{"flag": "bool"}
	p.open(shape)
	p.token, p.stored["1"] = stored, source.Row{}
	for range 2 {
		if p.pull(source.Request{}); p.resets != 1 || !bytes.Contains(p.stored["1"].Value, []byte(`"ok":true`)) {
			t.Fatalf("the row is %s after %d resets", p.stored["1"].Value, p.resets)
		}
	}
}

func TestASubsetNeverGoesBackHoweverManyLoadsFollow(t *testing.T) {
	const (
		snapshot = `{"metadata":{"xmin":"12","xmax":"%d","xip_list":["12"],"database_lsn":"900"},"data":[%s]}`
		loaded   = `{"value":{"id":"%d","v":%q},"headers":{"operation":"insert"}}`
		logged   = `{"value":{"id":"%d","v":%q},"headers":{"operation":"update","txids":[%d]}}`
	)
	recorded, p := newPlayer(t), newPuller(t, source.OnDemand, electrictest.Options{})
	recorded.subset = made("0_inf")
	recorded.give(made("0_inf", upToDate))
	p.open(electric.Shape{URL: recorded.url, Table: "t", Mode: source.OnDemand})
	subsets := []query.Query{query.Like("v", "in%")}
	recorded.subset.Body = fmt.Sprintf(snapshot, 20, fmt.Sprintf(loaded, 5, "in, new")+","+fmt.Sprintf(loaded, 6, "in"))
	p.load(subsets[0])
	var size int
	for i := range 200 {
		subsets = append(subsets, query.Eq("v", fmt.Sprint("other ", i)))
		recorded.subset.Body = fmt.Sprintf(snapshot, 100+i, "")
		if p.load(subsets[i+1]); i == 100 {
			size = len(p.token)
		}
	}
	if len(p.token) > size {
		t.Errorf("the token grew from %d to %d bytes", size, len(p.token))
	}

	// Rows 2 and 3 had left the subset again when it was read, and transaction 12 had not ended.
	recorded.subset.Body = fmt.Sprintf(`{"metadata":{"xmin":"400","xmax":"400","database_lsn":"900"},"data":[%s,%s]}`,
		fmt.Sprintf(loaded, 2, "out"), fmt.Sprintf(loaded, 6, "in, later"))
	recorded.give(made("1_0", fmt.Sprintf(logged, 2, "in", 9), fmt.Sprintf(logged, 3, "in", 10), fmt.Sprintf(logged, 5, "in, old", 11),
		fmt.Sprintf(logged, 6, "in, later", 12), upToDate))
	p.pull(source.Request{Subsets: subsets})
	got := map[string]string{}
	for key, row := range p.stored {
		if v := gjson.GetBytes(row.Value, "v").Str; v != "out" { // the engine stores no row that is in no subset
			got[key] = v
		}
	}
	if want := map[string]string{"5": "in, new", "6": "in, later"}; !maps.Equal(got, want) {
		t.Errorf("it has %q, want %q", got, want)
	}
}

func TestAMoveInThatWaitsGoesWithItsLog(t *testing.T) {
	conflict, replaced := made("0_0"), made("0_inf", upToDate)
	conflict.Status, conflict.Headers["electric-handle"], replaced.Headers["electric-handle"] = http.StatusConflict, "h2", "h2"
	for name, end := range map[string]recording.Step{
		"must-refetch":   made("1_1", `{"headers":{"control":"must-refetch"}}`),
		"a 409":          conflict,
		"another handle": replaced,
	} {
		recorded, p := newPlayer(t), newPuller(t, source.OnDemand, electrictest.Options{})
		recorded.subset = made("0_inf")
		recorded.subset.Body = `{"metadata":{"xmin":"20","xmax":"20","database_lsn":"900"},"data":[]}`
		recorded.give(made("0_inf", upToDate))
		p.open(electric.Shape{URL: recorded.url, Table: "t", Mode: source.OnDemand})
		p.load(query.All())
		recorded.give(made("1_0", `{"value":{"id":"1","v":"old"},"headers":{"operation":"insert","tags":["x"],"active_conditions":[true]}}`), end, replaced)
		p.pull(source.Request{})
		if p.resets != 1 || len(p.stored) > 0 {
			t.Errorf("after %s and %d resets, it has the rows %v of the log that is gone", name, p.resets, slices.Sorted(maps.Keys(p.stored)))
		}
	}
}
