package main

import (
	"fmt"
	"net/http"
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
	})
	u.run(2, "one --key", line+" --key m")
	u.run(2, "not supported", line+" --mode progressive")
	u.run(2, "--where does not go with --trailbase", line+" --where true")
	u.run(0, "2 rows", line)
	u.prints("rows a.db todos", `{"n":1}`, `{"n":2}`)
}
