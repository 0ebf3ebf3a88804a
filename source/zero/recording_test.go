package zero_test

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/zero"
)

// A recording is of zero-cache 1.11.3.
type recording struct {
	Events []struct {
		WS     int
		From   string
		Text   json.RawMessage
		Binary *struct{ Rest string }
		Data   []object // what the stock client showed
	}
}

func recorded(t *testing.T, name string) recording {
	text, err := os.ReadFile("testdata/" + name + ".json")
	if err != nil {
		t.Fatal(err)
	}
	return as[recording](text)
}

var hashOfQuery = regexp.MustCompile(`"(hash|id)": ?"[0-9a-z]{12,14}"`)

// frames returns what the server sent on one socket, with parts as text and the client's own hash.
func (r recording) frames(ws int) (frames []string) {
	for _, e := range r.Events {
		switch {
		case e.WS != ws || e.From != "server":
		case e.Binary != nil:
			for _, part := range as[[]json.RawMessage]([]byte(e.Binary.Rest)) {
				frames = append(frames, string(frame("pokePart", part)))
			}
		case e.Text != nil:
			frames = append(frames, string(e.Text))
		}
	}
	for i := range frames {
		frames[i] = hashOfQuery.ReplaceAllString(frames[i], `"$1":"HASH"`)
	}
	return frames
}

func (r recording) server(t *testing.T, ws int, table string) zero.Server {
	return zero.Server{
		URL:  script(t, func(l *line) { l.say(r.frames(ws)...) }),
		Keys: map[string][]string{table: {"id"}}, Queries: []zero.Query{{Name: "recorded"}},
	}
}

func TestRecordedRowsEndAsTheStockClientShowedThem(t *testing.T) {
	t.Parallel()
	for name, table := range map[string]string{"03-live-change": "issues", "12-postgres-types": "types"} {
		rec := recorded(t, name)
		var want []object
		for _, e := range rec.Events {
			if e.Data != nil {
				want = e.Data
			}
		}
		for _, row := range want {
			if owner, renamed := row["ownerID"]; renamed { // by the stock client's schema
				row["owner_id"] = owner
				delete(row, "ownerID")
			}
		}
		r := newRig(t, site{})
		run := r.sync(rec.server(t, 1, table))
		r.Until(name, func() bool {
			got, err := cache.View[object](run).Find(r.Ctx, query.All().From(table).OrderBy("id"))
			r.OK(err)
			return len(want) > 0 && slices.Equal(marshal(got), marshal(want))
		})
		_, err := cache.View[object](run).From(table).Get(r.Ctx, query.Key(want[0]["id"]))
		r.OK(err)
	}
}

func TestRecordedErrors(t *testing.T) {
	t.Parallel()
	rec := recorded(t, "14-query-errors")
	for ws, want := range map[int]error{1: zero.ErrQuery, 5: zero.ErrKeys} {
		d := newDirect(t, rec.server(t, ws, "issues"), nil)
		_, err := d.pull(source.Request{})
		d.Is(err, want, source.ErrPermanent)
	}
	d := newDirect(t, rec.server(t, 4, "issues"), nil)
	_, err := d.pull(source.Request{})
	d.Same("the recovery from a 503", recovery(err), "retry after 0s")
}

func TestRecordedResults(t *testing.T) {
	t.Parallel()
	d := newDirect(t, recorded(t, "15-push-by-hand").server(t, 1, "issues"), nil)
	var result source.Result
	var refused []int64
	for result.Clients["push-t8n-c"] < 3 {
		var err error
		result, err = d.pull(source.Request{Token: result.Token, Wait: true})
		d.OK(err)
		for _, r := range result.Refused {
			refused = append(refused, r.Number)
			d.Same("it has a reason and a client", r.Reason != "" && r.Client == "push-t8n-c", true)
		}
	}
	d.Same("the refusals", refused, []int64{2})
}
