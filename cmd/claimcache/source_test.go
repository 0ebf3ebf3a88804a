package main

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

// script serves a fixed body for each request, given as its method and target. Any other gets 404.
func (u user) script(bodies map[string]string) string {
	return u.serve(func(w http.ResponseWriter, req *http.Request) {
		body, found := bodies[req.Method+" "+req.URL.RequestURI()]
		if !found || req.Header.Get("Authorization") != "Bearer hunter2" {
			u.Logf("the script has no %s %s", req.Method, req.URL)
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, body)
	})
}

func TestTrailBase(t *testing.T) {
	u := newUser(t)
	u.env = []string{"TOKEN=hunter2"}
	line := "sync a.db todos --once --secret-env TOKEN --api todos --key n --page-size 3 --trailbase " + u.script(map[string]string{
		"GET /api/records/v1/todos?count=true&limit=3&order=n": `{"total_count":2,"records":[{"n":1},{"n":2}]}`,
		"GET /api/auth/v1/status":                              `{"auth_token":"signed-anew"}`,
	})
	u.run(2, "one --key", line+" --key m")
	u.run(2, "not supported", line+" --mode progressive")
	u.run(2, "--where does not go with --trailbase", line+" --where true")
	u.run(0, "2 rows", line)
	u.prints("rows a.db todos", `{"n":1}`, `{"n":2}`)
}

func TestRxDB(t *testing.T) {
	u := newUser(t)
	u.env = []string{"TOKEN=hunter2"}
	line := "sync a.db todos --once --secret-env TOKEN --key n --page-size 2 --rxdb " + u.script(map[string]string{
		"GET /todos/0/pull?id=&limit=2&lwt=0":  `{"documents":[{"n":"a","_deleted":false},{"n":"b","_deleted":true}],"checkpoint":{"id":"b","lwt":5}}`,
		"GET /todos/0/pull?id=b&limit=2&lwt=5": `{"documents":[{"n":"c","_deleted":false}],"checkpoint":{"id":"c","lwt":6}}`,
		"GET /todos/0/pull?id=c&limit=2&lwt=6": `{"documents":[],"checkpoint":{"id":"c","lwt":6}}`,
	}) + "/todos/0"
	u.run(2, "--every does not go with --rxdb", line+" --every 1s")
	u.run(0, "2 rows", line)
	u.prints("rows a.db todos", `{"n":"a"}`, `{"n":"c"}`)
	u.run(0, "2 rows, 0 written", line)
}

func TestPowerSync(t *testing.T) {
	u := newUser(t)
	u.write("token", "hunter2")
	url := u.serve(func(w http.ResponseWriter, req *http.Request) {
		body, err := io.ReadAll(req.Body)
		if err != nil {
			return // the stream ends at once, so the command may exit while it opens the next
		}
		got := req.URL.Path + " " + req.Header.Get("Authorization") + " " + string(body)
		for _, want := range []string{
			"/sync/stream Bearer hunter2", `"parameters":{"org":9007199254740993}`, `"include_defaults":false`, `"stream":"list","parameters":{"id":7}`,
		} {
			if !strings.Contains(got, want) {
				t.Errorf("the request %s lacks %s", got, want)
			}
		}
		fmt.Fprint(w, `{"checkpoint":{"last_op_id":"1","streams":[{"name":"list"}],"buckets":[{"bucket":"b","checksum":5,"subscriptions":[{"sub":0}]}]}}
			{"data":{"bucket":"b","data":[{"op_id":"1","op":"PUT","object_type":"todos","object_id":"a","data":"{\"id\":\"a\"}","checksum":5}]}}
			{"checkpoint_complete":{"last_op_id":"1"}}`)
	})
	line := "sync a.db app --once --secret-file token --skip-defaults --powersync " + url
	u.run(2, "nothing to sync", line)
	u.run(2, "--stream list takes a JSON object", line+" --stream list=7")
	u.run(0, "1 row", line+` --stream list={"id":7} --parameters {"org":9007199254740993}`)
	u.prints("rows a.db app --table todos", `{"id":"a"}`)
}
