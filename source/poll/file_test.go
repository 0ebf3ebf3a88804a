package poll_test

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/poll"
)

const (
	ann = `{"id":1,"name":"Änn"}`
	bob = `{"id":2,"name":"Bob"}`
	cy  = `{"id":3,"name":"Cy"}`
)

func array(rows ...string) string { return "[" + strings.Join(rows, ",") + "]" }

func packed(text string) string {
	var out strings.Builder
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func TestObjectKeyedByID(t *testing.T) {
	r := newRig(t)
	in := func(array, content string) poll.File {
		file := r.file(content)
		file.Array = array
		return file
	}
	r.passes(in("*", `{"x":`+ann+`,"b":{ "n":1},"c":{ }}`), 3, ann+`{"id":"b","n":1}{"id":"c"}`)
	_ = r.fails(in("*", `{"error":{"code":7}}`), source.ErrMalformed, `"error" is {"code":7}`)
	_ = r.fails(in("*", `{"a":{},"a":{}}`), source.ErrDuplicateKey, `"a"`)
	_ = r.fails(in("*", `{"a":{},"count":1}`), source.ErrMalformed, "must be an object")
	r.passes(in("users.*", `{"ok":true,"users":{"1":`+ann+`}}`), 1, ann)
	r.passes(in("users.*", `{"users":{}}`), 1, "")
}

func TestEveryWayOfSavingRowsReadsTheSame(t *testing.T) {
	r := newRig(t)
	r.passes(r.file(array(ann, bob)), 2, ann+bob)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(ann + "\r\n" + bob)
	r.must(err)
	for _, content := range []string{
		ann + "\n" + bob + "\n",
		"\ufeff\r\n" + bob + "\r\n\r\n \t\r\n" + ann,
		"{\n\t\"id\": 1,\n\t\"name\": \"Änn\"\n}\n{\n\t\"id\": 2,\n\t\"name\": \"Bob\"\n}\n",
		array(ann) + array() + "\n" + array(bob),
		wide,
		packed(array(ann, bob)),
		packed("\ufeff"+ann+"\n") + packed(bob),
	} {
		r.passes(r.file(content), 0, ann+bob)
	}
}

func TestOnlyTheDifferenceIsWritten(t *testing.T) {
	r := newRig(t)
	r.passes(r.file(array(ann, bob, `{"id":4}`)), 3, ann+bob+`{"id":4}`)
	r.passes(r.file(array(ann, `{"id":2}`, cy)), 3, ann+`{"id":2}`+cy)
	r.passes(r.file(array()), 3, "")
}

func TestBadFileChangesNothing(t *testing.T) {
	r := newRig(t)
	r.passes(r.file(array(ann, bob)), 2, ann+bob)
	for content, want := range map[string]string{
		"":                              "it is empty",
		"\ufeff \r\n":                   "it is empty",
		"[" + cy:                        "cut off at line 1",
		"[" + cy + ",":                  "cut off at line 1",
		cy + "\n" + `{"id":4,"na`:       "row 2: malformed data: the JSON is cut off at line 2",
		cy + "\n\n7":                    "row 2 (line 3): malformed data: a row must be an object, not a number",
		array(cy, "null"):               "not null",
		array(cy) + ann:                 "more data follows",
		cy + "\n" + `{"name":"Di"}`:     `row 2 (line 2): malformed data: the key field "id" is missing: {"name":"Di"}`,
		`{"id":null}`:                   `the key field "id" is null`,
		`{"id":{}}`:                     `the key field "id" is an object`,
		`{"a":{"id":1},"b":{"id":2}}`:   `name "*" as the array field`,
		"PK\x03\x04":                    "a spreadsheet",
		"\x1f\x8b\x08":                  "gzip data is damaged",
		"\"id\";\"name\"\r\n":           "looks like CSV",
		`{"id":[1]}`:                    `the key field "id" is an array`,
		`{"total":1,"data":[{"id":1}]}`: `if the rows are in "data"`,
		"<html><body>Sign in":           "HTML page",
		"id,name\n1,Ann\n":              "looks like CSV; only JSON and JSON Lines are read",
		"nothing":                       "not JSON at line 1",
		"{\"id\":\"caf\xe9\"}":          "not UTF-8",
	} {
		_ = r.fails(r.file(content), source.ErrMalformed, want)
	}
	r.passes(r.file(array(ann, bob)), 0, ann+bob)
}

func TestRowPastALimitChangesNothing(t *testing.T) {
	r := newRig(t)
	r.passes(r.file(ann), 1, ann)
	for want, row := range map[string]string{
		"row size": `{"id":2,"text":"` + strings.Repeat("x", limit.RowBytes) + `"}`,
		"key size": `{"id":"` + strings.Repeat("x", limit.KeyBytes+1) + `"}`,
		"nesting":  `{"id":2,"deep":` + strings.Repeat("[", limit.Nesting) + strings.Repeat("]", limit.Nesting) + `}`,
	} {
		err := r.fails(r.file(array(cy, row)), nil, want)
		if _, typed := errors.AsType[*cache.LimitError](err); !typed || !strings.Contains(err.Error(), "row 2") || len(err.Error()) > 1000 {
			t.Errorf("%s: got %.1100v", want, err)
		}
	}
}

func TestDuplicateKeyIsNamed(t *testing.T) {
	_ = newRig(t).fails(newRig(t).file(array(ann, bob, `{"id":"1"}`)), source.ErrDuplicateKey, "row 3 (line 1)")

	// The engine finds this one a batch later, when another row is being written.
	rows := make([]string, 10_000)
	for i := range rows {
		rows[i] = fmt.Sprintf(`{"id":%d}`, i)
	}
	rows[5000] = rows[7]
	r := newRig(t)
	for range 2 { // in a first load, and in a comparison
		err := r.fails(r.file(strings.Join(rows, "\n")), source.ErrDuplicateKey, `"7"`)
		if text := fmt.Sprint(err); strings.Contains(text, "(line") && !strings.Contains(text, "(line 5001)") {
			t.Errorf("another row is blamed: %v", err)
		}
		_, err = r.pass(r.file(rows[7]))
		r.must(err)
	}
}

func TestKeys(t *testing.T) {
	for _, c := range []struct {
		fields   []string
		row, key string
	}{
		{id(), `{"id":12345678901234567890123}`, "12345678901234567890123"},
		{id(), `{"\u0069d":"a\"/.\u0000😀"}`, "a\"/.\x00😀"},
		{[]string{"a.b"}, `{"a.b":1,"a":{"b":2}}`, "2"},
		{[]string{"a.b"}, `{"a.b":1,"a":3}`, "1"},
		{id(), `{"id":{"$oid":"5f1"}}`, "5f1"},
		{id(), `{"id":{"b":12345678901234567890,"a":"<"}}`, `{"a":"<","b":12345678901234567890}`},
		{id(), `{"id":10.00}`, query.Key(10)},
		{id(), `{"id":10.05}`, query.Key(10.05)},
		{id(), `{"id":"10.0"}`, "10.0"},
		{[]string{`a\.b`}, `{"a.b":1,"a":{"b":2}}`, "1"},
		{[]string{"@i*|#"}, `{"@id":1,"@i*|#":true}`, "true"},
		{[]string{"a", "b", "c"}, `{"a":7,"b":null,"c":"<x>"}`, query.Key(7, nil, "<x>")},
	} {
		r := newRig(t)
		file := r.file(c.row)
		file.Key = c.fields
		r.passes(file, 1, c.row)
		if _, err := cache.View[json.RawMessage](r.db.Peek("c")).Get(t.Context(), c.key); err != nil {
			t.Errorf("%s is not under %q: %v", c.row, c.key, err)
		}
	}
}

func TestArrayField(t *testing.T) {
	r := newRig(t)
	in := func(content string) poll.File {
		file := r.file(content)
		file.Array = "result.items"
		return file
	}
	r.passes(in(`{"items":[1],"errors":[],"result":{"n":[{}],"items":`+array(ann)+`},"z":null}`), 1, ann)
	for content, want := range map[string]string{
		`{"message":"slow down"}`:                 `the top-level fields are ["message"]`,
		`{"result":{"items":null}}`:               "no array at",
		`{"result":{"items":{}}}`:                 `name "result.items.*" as the array field`,
		`{"result":{"items":[]},"error":"no db"}`: "no db",
		`{"result":{"items":` + array(bob) + `},`: "cut off",
		array(bob): "an array where an object should be",
	} {
		_ = r.fails(in(content), source.ErrMalformed, want)
	}
	for _, content := range []string{"", "{}"} {
		empty := in(content)
		empty.AllowEmpty = true
		r.passes(empty, 1, "")
		r.passes(in(`{"result.items":`+array(bob)+`}`), 1, bob)
	}
}

func TestFileThatChangesUnderOneSizeAndMtime(t *testing.T) {
	r := newRig(t)
	write := func(n int) poll.File {
		file := r.file(fmt.Sprintf(`{"id":1,"n":%d}`, n))
		r.must(os.Chtimes(file.Path, time.Time{}, time.Unix(1e9, 0)))
		file.Every = time.Second
		return file
	}
	run := r.start(write(1))
	r.must(run.WaitSynced(t.Context()))
	write(2)
	for began := r.clock.Now(); r.rows() != `{"id":1,"n":2}`; r.clock.Add(time.Second) {
		if r.clock.Since(began) > time.Hour {
			t.Fatal("the second change was never read")
		}
	}
}

func TestFileIdentityIsAbsoluteAndNamesTheKey(t *testing.T) {
	r := newRig(t)
	identity := func(file poll.File) string {
		info, err := file.Describe()
		r.must(err)
		return info.Identity
	}
	file := r.file(ann)
	t.Chdir(r.dir)
	if got := identity(poll.File{Path: "./rows.json", Key: id()}); got != identity(file) {
		t.Errorf("a relative path gives %s, not %s", got, identity(file))
	}
	if identity(poll.File{Path: file.Path, Key: []string{"name"}}) == identity(file) {
		t.Error("two keys share an identity")
	}
}

func TestMissingFileOrDirectory(t *testing.T) {
	r := newRig(t)
	file := r.file(ann)
	r.passes(file, 1, ann)
	r.must(os.Remove(file.Path))
	_ = r.fails(file, fs.ErrNotExist, "rows.json")
	r.must(os.Mkdir(file.Path, 0o700))
	_ = r.fails(file, nil, "not a regular file")
}
