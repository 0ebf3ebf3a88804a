package rxdb_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/rxdb"
)

type exchange struct {
	Name, Method, Path string
	Request, Response  json.RawMessage
	Status             int
	Stream             string
}

func recording(t testing.TB) []exchange {
	text, err := os.ReadFile("testdata/pull-push-stream.json")
	check(t, err)
	var file struct{ Exchanges []exchange }
	check(t, json.Unmarshal(text, &file))
	return file.Exchanges
}

func recorded(t testing.TB, name string) exchange {
	all := recording(t)
	return all[slices.IndexFunc(all, func(e exchange) bool { return e.Name == name })]
}

func canonical(t testing.TB, text []byte) string {
	var value any
	check(t, json.Unmarshal(text, &value))
	return encode(value)
}

// times maps each recorded write time to the one that a server has given that write.
type times map[string]string

var lwt = regexp.MustCompile(`\b\d{13}(\.\d+)?`)

func (m times) translate(text string) string {
	return lwt.ReplaceAllStringFunc(text, func(old string) string { return m[old] })
}

func (m times) same(t testing.TB, what, got, want string) {
	t.Helper()
	if old := lwt.FindString(want); m[old] == "" {
		m[old] = lwt.FindString(got)
	}
	equal(t, what, canonical(t, []byte(got)), canonical(t, []byte(m.translate(want))))
}

func TestFakeAnswersAsRecorded(t *testing.T) { replay(t, startFake(t)) }

// replay checks that a server answers as the recorded one did.
func replay(t *testing.T, url string) {
	other, seen := newPeer(t, url), times{"9999999999999": "9999999999999"}
	var events *bufio.Reader
	for _, e := range recording(t) {
		body, header := string(e.Request), http.Header{}
		switch e.Name {
		case "first page":
			check(t, other.overwrite(todo("a", 1), todo("b", 1), todo("c", 1)))
		case "insert":
			req, err := http.NewRequestWithContext(enginetest.Context(t), http.MethodGet, url+"/todos/1/pullStream", nil)
			check(t, err)
			resp, err := other.client.Do(req)
			check(t, err)
			defer resp.Body.Close()
			events = bufio.NewReader(resp.Body)
		case "pull after d was moved out of the filter on the server":
			check(t, other.overwrite(with(todo("d", 1), "owner", "u2")))
		case "same pull after tombstone cleanup":
			check(t, other.cleanup())
		case "bad credentials":
			header.Set("Authorization", "expired")
		case "body over 100 kB":
			body = encode([]pushRow{{New: with(todo("f", 1), "pad", strings.Repeat("x", 110_000))}})
		}
		status, reply, err := other.call(e.Method, seen.translate(e.Path), body, header)
		check(t, err)
		if equal(t, e.Name, status, e.Status); e.Response[0] == '"' {
			equal(t, e.Name, http.DetectContentType(reply), "text/html; charset=utf-8")
		} else {
			seen.same(t, e.Name, string(reply), string(e.Response))
		}
		if e.Stream != "" {
			data, err := events.ReadString('\n')
			check(t, err)
			_, err = events.Discard(1)
			check(t, err)
			seen.same(t, e.Name, strings.TrimPrefix(data, "data:"), strings.TrimPrefix(e.Stream, "data:"))
		}
	}
}

// playBack expects the requests of some exchanges, in order, and gives their answers.
func playBack(t *testing.T, names ...string) script {
	t.Cleanup(func() { equal(t, "exchanges left", strings.Join(names, ", "), "") })
	return func(req *http.Request) (*http.Response, error) {
		if len(names) == 0 {
			t.Fatalf("a request too many: %s", req.URL)
		}
		e := recorded(t, names[0])
		names = names[1:]
		want, err := url.Parse(e.Path)
		check(t, err)
		equal(t, e.Name, req.Method+req.URL.Path+req.URL.Query().Encode(), e.Method+want.Path+want.Query().Encode())
		if e.Request != nil {
			body, err := io.ReadAll(req.Body)
			check(t, err)
			equal(t, e.Name, canonical(t, body), canonical(t, e.Request))
		}
		return answer(e.Status, string(e.Response)), nil
	}
}

func TestPullsAsRecorded(t *testing.T) {
	conn := open(t, rxdb.Server{URL: scripted, PageSize: 2}, newEnv(playBack(t, "empty pull", "first page", "short page", "caught up")))
	token := step(t, conn, source.Request{}, "reset")
	token = step(t, conn, source.Request{Token: token}, "a b checkpoint c")
	token = step(t, conn, source.Request{Token: token}, "")

	// The recording does not have the request that finds nothing after this page.
	played := playBack(t, "pull after d was moved out of the filter on the server", "checkpoint from the future")
	var requests int
	conn = open(t, rxdb.Server{URL: scripted, PageSize: 10}, newEnv(script(func(req *http.Request) (*http.Response, error) {
		requests++
		if requests == 2 {
			return answer(http.StatusOK, `{"documents":[],"checkpoint":{"id":"c","lwt":1}}`), nil
		}
		return played(req)
	})))
	step(t, conn, source.Request{Token: token}, "a b -c checkpoint")
	step(t, conn, source.Request{Token: []byte(`{"id":"z","lwt":9999999999999}`)}, "")
}

func TestPushesAsRecorded(t *testing.T) {
	row := func(id string, n int) []byte { return []byte(encode(doc{"id": id, "owner": "u1", "n": n})) }
	insert, update := source.Edit{Key: "d", After: row("d", 1)}, source.Edit{Key: "a", Before: row("a", 1), After: row("a", 2)}
	for name, test := range map[string]struct {
		edits   []source.Edit
		refused bool
	}{
		"insert":                   {edits: []source.Edit{insert}},
		"same insert again":        {edits: []source.Edit{insert}},
		"update":                   {edits: []source.Edit{update}},
		"same update again":        {edits: []source.Edit{update}},
		"delete":                   {edits: []source.Edit{{Key: "c", Before: row("c", 1)}}},
		"write outside the filter": {[]source.Edit{{Key: "e", After: []byte(`{"owner":"u2","n":1}`)}}, true},
		"one conflict and one success in a batch": {[]source.Edit{
			{Key: "a", Before: row("a", 1), After: row("a", 3)}, {Key: "b", Before: row("b", 1), After: row("b", 2)},
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			err := deliver(t, rxdb.Server{URL: scripted}, newEnv(playBack(t, name)), test.edits...)
			if errors.Is(err, source.ErrPermanent) != test.refused || err != nil && !test.refused {
				t.Errorf("got %v; want a refusal: %t", err, test.refused)
			}
		})
	}
}
