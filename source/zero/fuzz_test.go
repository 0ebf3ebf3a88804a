package zero

import (
	"context"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/source"
)

// An anyRow is a writer in which every row exists.
type anyRow struct{ source.Writer }

func (anyRow) Write(context.Context, source.Change) error { return nil }

func (anyRow) Lookup(context.Context, string, string) (source.Row, bool, error) {
	return source.Row{Value: []byte(`{"id":1}`)}, true, nil
}

// Whatever the frames, nothing panics, and the cookie moves only with a whole poke.
func FuzzFrames(f *testing.F) {
	f.Add(`["pokeStart",{"pokeID":"p","baseCookie":null}]
["pokePart",{"pokeID":"p","gotQueriesPatch":[{"op":"put","hash":"h"}],"lastMutationIDChanges":{"c":1},"rowsPatch":[{"op":"clear"},` +
		`{"op":"put","tableName":"t","value":{"id":1}},{"op":"update","tableName":"t","id":{"id":1},"merge":{"a":2}},{"op":"del","tableName":"t","id":{"id":1}}]}]
["pokePart",{"pokeID":"p","mutationsPatch":[{"op":"put","mutation":{"id":{"clientID":"c","id":1},"result":{"error":"app"}}},{"op":"del","id":{}}]}]
["transformError",[{"id":"h"}]]
["pokeEnd",{"pokeID":"p","cookie":"1"}]
["error",{"kind":"Internal"}]`)
	base, err := fetch.ParseURL("http://127.0.0.1")
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, frames string) {
		s := &socket{inbox: newInbox(nil, token{}, nil), greeting: greeting{keys: keys{"t": {"id"}}}, fetch: fetch.New(source.Env{}, base)}
		defer s.dropPoke()
		for frame := range strings.Lines(frames) {
			var m zerowire.Message
			if m.UnmarshalJSON([]byte(frame)) != nil || s.receive(m) != nil {
				break
			}
		}
		news := s.take()
		defer news.rows.Close()
		if (news.pokes > 0) != (news.cookie != "") || news.pokes == 0 && news.rows.Size() > 0 {
			t.Errorf("%d pokes have left the cookie %q and %d bytes of rows", news.pokes, news.cookie, news.rows.Size())
		}
		_ = news.rows.replay(t.Context(), anyRow{}) // a bad update may fail it
		news.findings("own", fetch.Escape)
	})
}
