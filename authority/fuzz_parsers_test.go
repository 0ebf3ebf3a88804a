package authority

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"reflect"
	"strconv"
	"testing"
	"unicode/utf8"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/remote/wire"
)

// FuzzCookie checks that a cookie comes back whole, sorts by its label, and is not ours once it says anything else.
func FuzzCookie(f *testing.F) {
	f.Add(uint32(0), int64(7), int64(256), []byte("view"), uint(1), "w")
	f.Add(uint32(1<<31), int64(1<<62), int64(0), []byte{}, uint(70), "--")
	jar := cookieJar{secret: []byte("secret")}
	f.Fuzz(func(t *testing.T, era uint32, version, other int64, packed []byte, at uint, edit string) {
		want := cookie{label{Era: era, Version: version, Group: tagOf("g")}, sealed{Stamp: other, User: tagOf(edit)}, append([]byte{}, packed...)}
		text := jar.write(want)
		got, ours := jar.read(text)
		if want.Salt = got.Salt; !ours || !reflect.DeepEqual(got, want) {
			t.Fatalf("%+v came back as %+v", want, got)
		}
		next := jar.write(cookie{label: label{Era: era, Version: other}})
		if min(version, other) >= 0 && version != other && bytes.Compare(text, next) != cmp.Compare(version, other) {
			t.Fatalf("the versions %d and %d have the cookies %s and %s", version, other, text, next)
		}
		at %= uint(len(text))
		edited, cut := bytes.Clone(text), append(bytes.Clone(text[:at]), '"')
		copy(edited[at:], edit)
		for _, text := range [][]byte{edited, cut, packed} {
			if got, ours := jar.read(text); ours && !reflect.DeepEqual(got, want) {
				t.Fatalf("%s was taken for %+v", text, got)
			}
		}
	})
}

// FuzzIfMatch checks that a list of tags admits the revisions that it names, and no other.
func FuzzIfMatch(f *testing.F) {
	f.Add(uint32(7), uint32(77), uint32(7), uint8(0))
	f.Add(uint32(17), uint32(70), uint32(7), uint8(1))
	f.Add(uint32(1), uint32(7), uint32(7), uint8(3))
	f.Fuzz(func(t *testing.T, first, second, revision uint32, layout uint8) {
		a, b := strconv.Quote(strconv.FormatUint(uint64(first), 10)), strconv.Quote(strconv.FormatUint(uint64(second), 10))
		weak := `W/"` + strconv.FormatUint(uint64(revision), 10) + `"` // which never matches
		lines := [][]string{{a + "," + b}, {a, weak, b}, {", " + a + " ,\t" + b + ","}, {weak + ", " + a + ", " + b}}[layout%4]
		holds, err := parseCondition(http.Header{"If-Match": lines})
		if err != nil || holds(store.Row{Revision: int64(revision)}) != (revision == first || revision == second) {
			t.Fatalf("%q on revision %d: %v", lines, revision, err)
		}
	})
}

// FuzzMutation checks that a pushed mutation is refused only for its IDs, and otherwise arrives as it was sent.
func FuzzMutation(f *testing.F) {
	f.Add("c", int64(1), "rename", `{"id":9007199254740993,"id":"\ud800"}`)
	f.Add("", int64(1), "", "null")
	f.Add("c", int64(0), "<", "[]")
	f.Fuzz(func(t *testing.T, client string, id int64, name, args string) {
		if !json.Valid([]byte("["+args+"]")) || !json.Valid([]byte(args)) || !utf8.ValidString(client) || !utf8.ValidString(name) {
			return
		}
		want := wire.Mutation{ClientID: client, ID: id, Name: name, Args: bytes.TrimSpace([]byte(args))}
		head, _ := json.Marshal(map[string]any{"clientID": client, "id": id, "name": name})
		var got mutation
		err := json.Unmarshal(append([]byte(`{"args":`+args+","), head[1:]...), &got)
		if valid := id > 0 && client != "" && len(client) <= 256; valid != (err == nil) || valid && !reflect.DeepEqual(wire.Mutation(got), want) {
			t.Fatalf("%+v arrived as %+v, %v", want, got, err)
		}
	})
}
