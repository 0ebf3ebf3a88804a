package electrictest_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/source/electric/electrictest"
	"github.com/claimcache/claimcache/source/electric/internal/recording"
)

type (
	Row = electrictest.Row
	Tx  = electrictest.Tx
)

// A scene repeats a recording against the test server: the same statements, the same
// requests, and answers that must be the same but for the server's own numbers.
type scene struct {
	*testing.T
	*electrictest.Server
	steps []recording.Step
	ours  map[string]string // our handle or offset for each recorded one
}

func start(t *testing.T, options electrictest.Options) *electrictest.Server {
	t.Helper()
	srv, err := electrictest.Start(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(srv.Close)
	return srv
}

func stage(t *testing.T, name string) *scene {
	srv := start(t, electrictest.Options{LongPoll: time.Nanosecond})
	return &scene{T: t, Server: srv, steps: recording.Read(t, name).Steps, ours: map[string]string{}}
}

func (s *scene) ok(_ uint64, err error) {
	if s.Helper(); err != nil {
		s.Fatal(err)
	}
}

// table creates a table and fills it with rows of the named columns.
func (s *scene) table(name, definition, columns string, rows ...[]any) {
	s.Helper()
	s.ok(0, s.CreateTable(name, definition))
	for _, values := range rows {
		row := Row{}
		for i, column := range strings.Fields(columns) {
			row[column] = values[i]
		}
		s.ok(s.Insert(name, row))
	}
}

// then makes the next request, after the statement whose result it is given.
func (s *scene) then(txid uint64, err error) {
	s.Helper()
	s.ok(txid, err)
	s.play(1)
}

func (s *scene) play(n int) {
	s.Helper()
	for _, step := range s.steps[:n] {
		answer := s.request(step)
		if got, want := describe(s.T, answer), describe(s.T, step); got != want {
			s.Errorf("%v %s\n got %s\nwant %s", step.Request.Query, step.Note, got, want)
		}
		for _, name := range []string{"electric-handle", "electric-offset"} {
			if recorded := step.Headers[name]; recorded != "" && step.Headers["electric-snapshot"] == "" {
				s.ours[recorded] = answer.Headers[name]
			}
		}
	}
	s.steps = s.steps[n:]
}

func (s *scene) request(step recording.Step) recording.Step {
	params := url.Values{}
	for name, value := range step.Request.Query {
		params.Set(name, cmp.Or(s.ours[value], value))
	}
	req, err := http.NewRequestWithContext(s.Context(), step.Request.Method, s.URL+"/v1/shape?"+params.Encode(), strings.NewReader(step.Request.Body))
	s.ok(0, err)
	resp, err := http.DefaultClient.Do(req)
	s.ok(0, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	s.ok(0, err)
	answer := recording.Step{Status: resp.StatusCode, Headers: map[string]string{}, Body: string(body)}
	for name := range resp.Header {
		answer.Headers[strings.ToLower(name)] = resp.Header.Get(name)
	}
	return answer
}

// describe gives a response's status, the protocol's headers that it has, and its body.
func describe(t *testing.T, step recording.Step) string {
	text := fmt.Sprint(step.Status)
	for _, name := range []string{"offset", "cursor", "up-to-date", "snapshot"} {
		if _, has := step.Headers["electric-"+name]; has {
			text += " " + name
		}
	}
	return text + essence(t, cmp.Or(step.Headers["electric-schema"], "{}")) + essence(t, step.Body)
}

var hash = regexp.MustCompile(`[0-9a-f]{32}`)

// essence keeps the presence, but not the value, of what each server numbers itself.
func essence(t *testing.T, body string) string {
	var value any
	if err := json.Unmarshal([]byte(hash.ReplaceAllString(body, "hash")), &value); err != nil {
		t.Fatalf("%v in %s", err, body)
	}
	text, _ := json.Marshal(blank("", value))
	return string(text)
}

func blank(name string, value any) any {
	switch v := value.(type) {
	case map[string]any:
		for name, member := range v {
			if name != "value" && name != "old_value" {
				v[name] = blank(name, member)
			}
		}
		return v
	case []any:
		for i := range v {
			v[i] = blank(name, v[i])
		}
		if name == "data" { // a subset without an order has none
			slices.SortFunc(v, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
		}
		return v
	}
	own := "lsn op_position txids xmin xmax xip_list global_last_seen_lsn database_lsn snapshot_mark table where columns live_sse"
	if slices.Contains(strings.Fields(own), name) { // the last four hold the wording of errors
		return fmt.Sprintf("%T", value)
	}
	return value
}

func TestAgreesOnBasic(t *testing.T) {
	s := stage(t, "basic")
	s.table("todos", "id int primary key, title text not null, done boolean not null, rank int", "id title done rank",
		[]any{1, "buy milk", false, 10}, []any{2, "walk the dog", true, 20}, []any{3, "file taxes", false, nil})
	s.play(2)
	s.then(s.Insert("todos", Row{"id": 4, "title": "call mum", "done": false, "rank": 40}))
	s.then(s.Update("todos", Row{"done": true}, 1))
	s.then(s.Delete("todos", 2))
	s.then(s.Transact(func(tx *Tx) {
		tx.Insert("todos", Row{"id": 5, "title": "pack", "done": false, "rank": 50}, Row{"id": 6, "title": "scratch", "done": true, "rank": 60})
		tx.Update("todos", Row{"rank": 1}, 3)
		tx.Update("todos", Row{"rank": 1}, 4)
		tx.Update("todos", Row{"title": "pack bags"}, 5)
		tx.Delete("todos", 6)
	}))
	s.play(1)
	s.then(s.Update("todos", Row{"title": "buy oat milk"}, 1))
}

func TestAgreesOnWhere(t *testing.T) {
	s := stage(t, "where")
	s.table("tickets", "id int primary key, status text, priority int, title text", "id status priority title",
		[]any{1, "open", 5, "a"}, []any{2, "closed", 5, "b"}, []any{3, "open", 1, "c"}, []any{4, "open", 3, "d"})
	s.play(2)
	s.then(s.Update("tickets", Row{"status": "open"}, 2))
	s.then(s.Update("tickets", Row{"status": "closed"}, 1))
	s.then(s.Transact(func(tx *Tx) {
		tx.Update("tickets", Row{"title": "c2"}, 3)
		tx.Update("tickets", Row{"title": "d2"}, 4)
		tx.Insert("tickets", Row{"id": 5, "status": "closed", "priority": 9, "title": "e"}, Row{"id": 6, "status": "open", "priority": 9, "title": "f"})
	}))
	s.then(s.Update("tickets", Row{"priority": nil}, 6))
}

func TestAgreesOnReplicaFull(t *testing.T) {
	s := stage(t, "replica-full")
	s.table("accounts", "id int primary key, owner text, balance numeric(12,2), memo text", "id owner balance memo",
		[]any{1, "Ada", 10, nil}, []any{2, "Bo", 20.5, "x"}, []any{3, "Cy", 0, "y"})
	s.play(2)
	s.then(s.Update("accounts", Row{"balance": 11.25, "memo": "paid"}, 1))
	s.then(s.Delete("accounts", 2))
	s.then(s.Update("accounts", Row{"id": 30}, 3))
}

func TestAgreesOnCompositeKeys(t *testing.T) {
	s := stage(t, "composite-key")
	s.table("memberships", "user_id int, team text, role text, since date, primary key (team, user_id)", "user_id team role since",
		[]any{1, "red", "owner", "2020-01-01"}, []any{2, "red", "member", "2021-06-01"}, []any{1, `r/d "x"`, "member", nil})
	s.play(2)
	s.then(s.Update("memberships", Row{"role": "admin"}, "red", 2))
	s.then(s.Update("memberships", Row{"team": "blue"}, "red", 1))
	s.then(s.Transact(func(tx *Tx) {
		tx.Update("memberships", Row{"user_id": 3, "role": "guest"}, "red", 2)
		tx.Insert("memberships", Row{"user_id": 2, "team": "red", "role": "new", "since": "2024-01-01"})
	}))
	s.then(s.Delete("memberships", `r/d "x"`, 1))
}

func TestAgreesOnKeysThatDiffer(t *testing.T) {
	const flags = `"app.flags"`
	s := stage(t, "key-mismatch")
	s.table(flags, "name text, enabled boolean, hits int, primary key (name, enabled)", "name enabled hits",
		[]any{"beta", true, 1}, []any{"beta", false, 2})
	s.play(2)
	s.then(s.Update(flags, Row{"hits": 10}, "beta", true))
	s.then(s.Delete(flags, "beta", false))
}

func TestAgreesOnTruncate(t *testing.T) {
	s := stage(t, "must-refetch-truncate")
	s.table("notes", "id int primary key, body text", "id body", []any{1, "one"}, []any{2, "two"})
	s.play(2)
	s.then(s.Insert("notes", Row{"id": 3, "body": "three"}))
	s.ok(0, s.Truncate("notes"))
	s.then(s.Insert("notes", Row{"id": 2, "body": "two again"}, Row{"id": 10, "body": "ten"}))
	s.play(2)
	s.then(s.Update("notes", Row{"body": "TEN"}, 10))
	s.then(0, s.Truncate("notes"))
	s.play(2)
	s.then(s.Insert("notes", Row{"id": 20, "body": "twenty"}))
}

func TestAgreesOnSubqueries(t *testing.T) {
	s := stage(t, "subquery-move-out")
	s.table("projects", "id int primary key, active boolean", "id active", []any{1, true}, []any{2, false})
	s.table("tasks", "id int primary key, project_id int, name text", "id project_id name", []any{1, 1, "a"}, []any{2, 1, "b"}, []any{3, 2, "c"})
	s.play(2)
	s.then(s.Update("projects", Row{"active": true}, 2))
	s.then(s.Update("tasks", Row{"project_id": 2}, 2))
	s.then(s.Update("projects", Row{"active": false}, 1))
}

func TestAgreesOnSubsets(t *testing.T) {
	s := stage(t, "changes-only-subset")
	s.table("issues", "id int primary key, project text, title text, votes int", "id project title votes",
		[]any{1, "a", "first", 0}, []any{2, "a", "second", 0}, []any{3, "b", "third", 0}, []any{4, "b", "fourth", 0}, []any{5, "c", "fifth", 0})
	s.play(2)
	s.then(s.Transact(func(tx *Tx) { // in progress while the subset is read
		tx.Update("issues", Row{"votes": 7}, 2)
		s.ok(s.Update("issues", Row{"votes": 1}, 1))
		s.then(s.Update("issues", Row{"votes": 2}, 1))
	}))
	s.play(1)
	s.then(s.Transact(func(tx *Tx) {
		tx.Update("issues", Row{"votes": 9}, 3)
		tx.Update("issues", Row{"votes": 9}, 5)
		tx.Insert("issues", Row{"id": 6, "project": "a", "title": "sixth", "votes": 0})
	}))
	s.play(2)
}

func TestAgreesOnErrors(t *testing.T) {
	s := stage(t, "errors")
	s.table("gadgets", "id int primary key, name text", "id name", []any{1, "one"})
	s.steps = slices.DeleteFunc(s.steps, func(step recording.Step) bool { return step.Note == "generated column" })
	s.play(len(s.steps))
}
