package rxdb_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/rxdb"
)

func TestOnlyAListOfConflictsDeliversAPush(t *testing.T) {
	for body, want := range map[string]error{
		"[]":                   nil,
		"<html>Sign in</html>": source.ErrMalformed,
		"":                     source.ErrMalformed,
		"OK":                   source.ErrMalformed,
		"null":                 source.ErrMalformed,
		`{"login":true}`:       source.ErrMalformed,
		"[] Sign in":           source.ErrMalformed,
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }))
		t.Cleanup(server.Close)
		send, err := rxdb.Server{URL: server.URL + "/todos/0"}.OpenSender(source.Env{Client: server.Client(), Clock: clock.NewMock()})
		if err != nil {
			t.Fatal(err)
		}
		_, err = send(t.Context(), source.Mutation{Key: "k", Edits: []source.Edit{{Key: "a", After: []byte(`{"id":"a"}`)}}})
		if !errors.Is(err, want) || errors.Is(err, source.ErrPermanent) {
			t.Errorf("%q gave %v, want %v", body, err, want)
		}
	}
}
