package rxdb

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"testing"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
)

func FuzzParsers(f *testing.F) {
	const page = `{"documents":[{"id":"a","_deleted":false,"n":1e3},{"_d\u0065leted":true, "id":"b\n"}],"checkpoint":{"id":"b","lwt":1798195911390.01}}`
	for _, seed := range []string{page, "data: " + page + "\n\ndata: \"RESYNC\"\n\n", `[{"id":"a","_rev":"1-x","in":{"_meta":[]}}]`, ` {"n":null} `, `{}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		each := func(d document) error {
			roundTrip(t, d)
			return nil
		}
		if end, err := readPage(bytes.NewReader(text), "id", each); err == nil {
			if again, err := parseToken((token{checkpoint: end, Streamed: end.LWT + 1}).encode()); err != nil || again.checkpoint != end {
				t.Fatalf("the checkpoint %v came back as %v, %v", end, again, err)
			}
		}
		_ = readEvents(bytes.NewReader(text), "id", func(e event) error {
			for _, d := range e.documents {
				roundTrip(t, d)
			}
			return nil
		})
		conflicts, _ := readConflicts(jsonstream.New(bytes.NewReader(text)), "id", []write{{New: document{key: "a"}}})
		for _, d := range conflicts {
			roundTrip(t, d)
		}
		if d, err := fromRow(text, "id", "a"); err == nil {
			roundTrip(t, d)
			sameFields(t, text, d.row)
		}
	})
}

// roundTrip checks that a document comes back from the wire as it was.
func roundTrip(t *testing.T, d document) {
	wire, err := d.MarshalJSON()
	if err != nil || !json.Valid(wire) {
		t.Fatalf("the row %s is sent as %s, %v", d.row, wire, err)
	}
	if again, key, _ := split(wire, "id"); !bytes.Equal(again.row, d.row) || again.deleted != d.deleted || key.Str != d.key {
		t.Fatalf("%+v came back as %+v", d, again)
	}
}

// sameFields checks with encoding/json that a row has gained at most its key.
func sameFields(t *testing.T, text, row []byte) {
	var got map[string]json.RawMessage
	given, want := map[string]json.RawMessage{}, map[string]json.RawMessage{"id": []byte(`"a"`)}
	if json.Unmarshal(text, &given) != nil || json.Unmarshal(row, &got) != nil {
		t.Fatalf("%s or %s is not an object", text, row)
	}
	if maps.Copy(want, given); !reflect.DeepEqual(got, want) {
		t.Fatalf("%s became %s", text, row)
	}
}
