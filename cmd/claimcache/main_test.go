package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source/electric/electrictest"
)

const (
	ann = `{"id":1,"name":"Ann <a>","zip":"10115","a.b":2,"owner":{"id":7}}`
	bob = `{"id":2,"name":"Bob","zip":10115,"a.b":1,"owner":null}`
	cy  = `{"id":3,"name":"Cy"}`

	syncFile = "sync a.db users --poll users.json --key id"
)

func filled(t *testing.T) user {
	u := newUser(t)
	u.write("users.json", ann+"\n"+bob)
	u.run(0, "2 rows, 2 written", syncFile+" --once --index name")
	return u
}

func (u user) inspect() (info cache.FileInfo) {
	u.must(json.Unmarshal([]byte(u.run(0, "", "status a.db --json")), &info))
	return info
}

func (u user) serve(handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	u.Cleanup(server.Close)
	return server.URL
}

func TestSyncWritesOnlyTheDifference(t *testing.T) {
	u := filled(t)
	u.run(0, "2 rows, 0 written", syncFile+" --once")
	u.write("users.json", "["+ann+","+cy+"]")
	u.run(0, "2 rows, 2 written", syncFile+" --once")
	u.write("users.json", "["+ann+",")
	u.run(1, "cut off", syncFile+" --once --timeout 1h")

	u.prints("rows a.db users", ann, cy)
	if status := u.run(0, "", "status a.db"); !strings.Contains(status, "cut off") || !strings.Contains(status, "evidence complete") {
		t.Errorf("status is\n%s", status)
	}
	u.run(0, "is ok", "check a.db")
	u.run(0, "1 generation", "gc a.db")
}

func TestRowsAndSQL(t *testing.T) {
	u := filled(t)
	u.prints("rows a.db users --eq zip=10115", bob)
	u.prints(`rows a.db users --eq zip="10115"`, ann)
	u.prints("rows a.db users --eq name=Bob --eq id=2.0", bob)
	u.prints("rows a.db users --eq owner.id=7", ann)
	u.prints("rows a.db users --eq a.b=1", bob)
	u.prints("rows a.db users --order a.b", bob, ann)
	u.prints("rows a.db users --order name --desc --limit 1", bob)
	u.prints("rows a.db users --limit 0")
	u.prints("rows a.db users --null owner", bob)
	u.run(0, "use --null owner", "rows a.db users --eq owner=null")
	u.run(1, "nothing has been synced", "rows a.db others")
	u.run(1, "leave out --table", "rows a.db users --table typo")
	u.run(1, "nothing has been synced", "rows a.db users --scope ann")

	if got := u.run(0, "", "sql a.db", "SELECT count(*) AS n FROM users"); got != `{"n":2}`+"\n" {
		t.Errorf("sql printed %s", got)
	}
	u.run(1, "", "sql a.db", "DELETE FROM users")
	u.prints("rows a.db users", ann, bob)
}

func TestRowsBySearchAndByElement(t *testing.T) {
	const long, short, other = `{"id":1,"t":"A café by the old mill","l":["x",2]}`, `{"id":2,"t":"Cafe","l":["y"]}`, `{"id":3,"t":"tea","l":"x"}`
	u := newUser(t)
	u.write("notes.jsonl", long+"\n"+short+"\n"+other)
	u.run(0, "", "sync a.db notes --poll notes.jsonl --key id --once")
	u.prints("rows a.db notes --search CAF", short, long)
	u.prints("rows a.db notes --search CAF --order id", long, short)
	u.prints(`rows a.db notes --search "(tea*`, other)
	u.prints("rows a.db notes --contains l=x", long)
	u.prints("rows a.db notes --contains l=x --contains l=2 --search mill", long)
	u.prints("rows a.db notes --contains l=x --contains l=y")
	u.run(2, "--contains takes FIELD=VALUE", "rows a.db notes --contains l")
}

func TestWrongCallsAndReadsCreateNoFile(t *testing.T) {
	u := newUser(t)
	const syncURL = "sync a.db c --poll http://127.0.0.1:0/ --key id "
	for line, message := range map[string]string{
		"":                           "Usage",
		"snyc":                       "Did you mean this?",
		"rows a.db":                  "[DB NAME]",
		"rows a.db c --wat":          "unknown flag",
		"rows a.db c --eq x":         "FIELD=VALUE",
		"rows a.db c --eq x=[1]":     "cannot be compared",
		"rows a.db c --limit -1":     "negative",
		"outbox":                     "one of [discard list resend]",
		"completion csh":             "unknown command",
		"outbox discard a.db x":      "not a mutation's ID",
		"purge a.db":                 "scope",
		"rows a.db c --format xml":   "jsonl, table or csv",
		"sync a.db c":                "either",
		"sync a.db c --poll x":       "--key",
		"sync a.db c --trailbase x":  "--api",
		"sync a.db c --electric x":   "--table",
		syncURL + "--table t":        "does not go with",
		syncURL + "--every 0s":       "above zero",
		syncURL + "--ttl -1s":        "above zero",
		syncURL + "--ttl 5us":        "between",
		syncURL + "--ttl 9000h":      "between",
		syncURL + "--next n":         "array field",
		syncURL + "--header hunter2": "NAME: VALUE",
	} {
		u.run(2, message, line)
	}
	for _, line := range []string{
		"rows a.db c", "watch a.db c", "sql a.db SELECT", "status a.db", "check a.db", "gc a.db",
		"resync a.db c", "drop a.db c", "purge a.db --scope s", "backup a.db b.db", "rebuild a.db", "outbox list a.db", "outbox discard a.db 1",
	} {
		u.run(1, "does not exist", line)
	}
	u.run(2, "NAME cannot be empty", "sync --poll http://127.0.0.1:0/ --key id a.db", "")
	u.run(1, "users.json", syncFile)
	u.run(1, "a URL starts with http", "sync a.db c --key id --poll localhost:0/users?token=hunter2")
	u.run(1, "a URL starts with http", "sync a.db c --key id --poll me:hunter2@localhost:0/users")
	if left, err := os.ReadDir(u.dir); err != nil || len(left) > 0 {
		t.Errorf("found %v, %v", left, err)
	}
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	u := newUser(t)
	content := strings.Repeat(ann+"\n", 100)
	u.write("users.json", content)
	for _, line := range []string{"sync users.json c --poll users.json --key id --once", "gc users.json", "watch users.json c", "check users.json"} {
		u.run(1, "users.json", line)
	}
	if got, err := os.ReadFile(u.dir + "/users.json"); err != nil || string(got) != content {
		t.Errorf("the file has changed: %v", err)
	}
}

func TestOnceFetchesEachPageOnceWithItsHeader(t *testing.T) {
	u := newUser(t)
	var requests atomic.Int32
	url := u.serve(func(w http.ResponseWriter, req *http.Request) {
		requests.Add(1)
		switch {
		case req.Header.Get("Authorization") != "Bearer hunter2":
			http.Error(w, "\x1b[2Jwho is "+req.Header.Get("Authorization"), http.StatusForbidden)
		case req.FormValue("c") == "":
			fmt.Fprintf(w, `{"data":[%s],"next":"x"}`, ann)
		default:
			fmt.Fprintf(w, `{"data":[%s]}`, bob)
		}
	})
	line := "sync a.db users --once --timeout 1h --scope ann --key id --array data --next next --cursor-param c --poll " + url + " --header"
	u.run(0, "2 written", line, "Authorization: Bearer hunter2")
	if n := requests.Load(); n != 2 {
		t.Errorf("made %d requests for 2 pages", n)
	}
	u.run(1, "403 Forbidden", line, "Authorization: Basic hunter2")
	u.run(0, "", "status a.db")
	u.prints("rows a.db users --scope ann", ann, bob)
}

func TestOnceGivesUpWithoutProgress(t *testing.T) {
	u := newUser(t)
	url := u.serve(func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })
	u.run(1, "no progress for 1ms", "sync a.db users --once --timeout 1ms --key id --poll "+url)
	u.run(1, "not ready", "rows a.db users")
}

func TestRepeatingAFailedAttemptIsNoProgress(t *testing.T) {
	began := time.Unix(0, 0)
	s, first, second := stall{since: began}, errors.New("down"), errors.New("down")
	for i, step := range []struct {
		status cache.Status
		want   time.Duration
	}{
		{cache.Status{Received: 10}, 0},
		{cache.Status{Received: 10, Err: first}, 1},
		{cache.Status{Received: 20, Err: first}, 2},
		{cache.Status{Received: 20, Err: second}, 3},
		{cache.Status{Received: 31, Err: second}, 0},
		{cache.Status{Received: 40, Err: second, Recoveries: 1}, 1},
		{cache.Status{Received: 50, Err: second, Recoveries: 1}, 2},
		{cache.Status{Staged: 9}, 0},
		{cache.Status{ConfirmedAt: began}, 0},
		{cache.Status{ConfirmedAt: began}, 1},
		{cache.Status{ConfirmedAt: began, Staged: 1}, 0},
		{cache.Status{ConfirmedAt: began, Received: 500}, 0},
		{cache.Status{ConfirmedAt: began, Received: 1}, 1},
		{cache.Status{ConfirmedAt: began, Received: 2}, 0},
		{cache.Status{ConfirmedAt: began, Received: 2}, 1},
		{cache.Status{ConfirmedAt: began, Received: 2, RetryAt: began.Add(time.Hour)}, 1},
		{cache.Status{ConfirmedAt: began, Received: 2, RetryAt: began.Add(time.Hour)}, 1},
		{cache.Status{ConfirmedAt: began, Received: 2}, 2},
	} {
		if got := s.observe(step.status, began.Add(time.Duration(i))); got != step.want {
			t.Errorf("step %d: stalled for %v, want %v", i, got, step.want)
		}
	}
}

func TestTheCauseOfAStallAndTheSummaryAreTrue(t *testing.T) {
	for want, status := range map[string]cache.Status{
		"has not answered":      {Leader: true},
		"another process leads": {},
		"raise --ttl":           {Leader: true, Recoveries: 2},
		"down":                  {Err: errors.New("down"), Recoveries: 1},
	} {
		if got := stalledBy(status); !strings.Contains(got.Error(), want) {
			t.Errorf("%+v stalled by %v, want %q", status, got, want)
		}
	}
	for want, status := range map[string]cache.Status{
		"2 rows, synced by another process": {State: cache.Live, Rows: 2},
		"2 rows, 0 written":                 {State: cache.Live, Rows: 2, Leader: true},
		"2 rows, 2 written":                 {State: cache.Live, Rows: 2, Written: 2, Recoveries: 1},
		"2 written":                         {State: cache.Recovering, Written: 2},
	} {
		if got := summary(status); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestElectric(t *testing.T) {
	u := newUser(t)
	server, err := electrictest.Start(electrictest.Options{})
	u.must(err)
	defer server.Close()
	u.must(server.CreateTable("todos", "id int8 primary key, done bool"))
	line := "sync a.db todos --once --table todos --where done=$1 --param false --electric " + server.URL
	for id, want := range []string{"1 row, 1 written", "1 row, 0 written", "2 rows, 1 written"} {
		_, err = server.Insert("todos", electrictest.Row{"id": id, "done": id == 1})
		u.must(err)
		u.run(0, want, line)
	}
	if got := u.run(0, "", "sql a.db", "SELECT sum(id) AS n FROM todos"); got != `{"n":2}`+"\n" {
		t.Errorf("sql printed %s", got)
	}
}

func TestWatchSaysWhenItWaitsForASubset(t *testing.T) {
	u := newUser(t)
	server, err := electrictest.Start(electrictest.Options{})
	u.must(err)
	defer server.Close()
	u.must(server.CreateTable("todos", "id int8 primary key"))
	u.run(0, "up to date", "sync a.db todos --once --mode on-demand --table todos --electric "+server.URL)
	watch := u.start("watch a.db todos --eq id=1")
	watch.expect("waiting for a sync")
	watch.interrupt()
}

func TestWatchFollowsASyncAndBothEndOnCtrlC(t *testing.T) {
	u := filled(t)
	sync := u.start(syncFile + " --every 10ms")
	sync.expect("up to date")
	watch, results := u.start("watch a.db users"), u.start("watch a.db users --results --eq name=Bob")
	watch.expect(`{"change":"entered","key":"1","row":` + ann + `}`)
	watch.expect(`"key":"2"`)
	results.expect("[" + bob + "]")

	u.write("users.json", `{"id":1}`)
	watch.expect(`{"change":"left","key":"2","old":` + bob + `}`)
	watch.expect(`{"change":"updated","key":"1","row":{"id":1},"old":` + ann + `}`)
	results.expect("[]")
	u.run(0, "synced by another process", syncFile+" --once")
	if status := u.run(0, "", "status a.db"); !strings.Contains(status, fmt.Sprintf("leader     process %d,", sync.cmd.Process.Pid)) {
		t.Errorf("status is\n%s", status)
	}

	sync.interrupt()
	watch.interrupt()
	results.interrupt()
	if claims := u.inspect().Generations[0].Claims; len(claims) > 0 {
		t.Errorf("claims were left: %v", claims)
	}
}

func TestClosedPipeEndsACommandCleanly(t *testing.T) {
	u := newUser(t)
	var rows strings.Builder
	for id := range 1000 {
		fmt.Fprintf(&rows, `{"id":%d,"text":"%01000d"}`, id, 0)
	}
	u.write("users.json", rows.String())
	u.run(0, "1,000 written", syncFile+" --once")
	for _, line := range []string{"rows a.db users", "watch a.db users"} {
		p := u.start(line)
		p.expect(`"id":0`)
		u.must(p.pipe.Close())
		u.must(p.cmd.Wait())
	}
	if claims := u.inspect().Generations[0].Claims; len(claims) > 0 {
		t.Errorf("claims were left: %v", claims)
	}
}

func TestPrintableJSONKeepsItsMeaning(t *testing.T) {
	const text = "é\u009b\u007f\u202e\U000e0001😀"
	escaped := printable(`"` + text + `"`)
	var back string
	if err := json.Unmarshal([]byte(escaped), &back); err != nil || back != text || escaped != `"é\u009b\u007f\u202e\udb40\udc01😀"` {
		t.Errorf("got %s, %v", escaped, err)
	}
}
