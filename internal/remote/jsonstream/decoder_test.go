package jsonstream_test

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/source"
)

// readArray returns the members of the one array in r, and their lines.
func readArray(r io.Reader) (values []string, lines []int, err error) {
	d := jsonstream.New(r)
	if err := d.Expect('['); err != nil {
		return nil, nil, err
	}
	for d.More() {
		value, err := d.Value()
		if err != nil {
			return nil, nil, err
		}
		values, lines = append(values, string(value)), append(lines, d.Line())
	}
	if err := d.Expect(']'); err != nil {
		return nil, nil, err
	}
	return values, lines, d.End()
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func TestValuesComeAsWrittenWithTheirLines(t *testing.T) {
	want := []string{`{"a":1,"a":2}`, "{\n\"s\": \"\\ud800\"\n}", `12345678901234567890.10`, nested(limit.Nesting), `"` + strings.Repeat("[", 600) + `"`}
	text := "[\n" + strings.Join(want, ",\r\n") + "]\n"
	for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text)), iotest.DataErrReader(strings.NewReader(text))} {
		values, lines, err := readArray(r)
		if err != nil || !slices.Equal(values, want) || !slices.Equal(lines, []int{2, 3, 6, 7, 8}) {
			t.Errorf("got %.30q on lines %v, %v", values, lines, err)
		}
	}
}

func TestMalformedInputNamesItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                        "ends where an array should be",
		"\n<!DOCTYPE html><html>": "HTML page",
		`{"error":1}`:             "an object where an array should be",
		"[{},\n{\"a\":":           "cut off at line 2",
		"[{},\n{\n\"a\":oops}]":   "line 3 (byte 11)",
		"[1,]":                    "line 1",
		"[]\n[]":                  "line 2: more data",
		"[\n\"caf\xe9\"]":         "line 2: the text is not UTF-8",
		"[\x1b]":                  `\x1b`,
	} {
		_, _, err := readArray(strings.NewReader(text))
		if !errors.Is(err, source.ErrMalformed) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want malformed data with %q", text, err, want)
		}
	}
}

func TestEveryPrefixIsRefused(t *testing.T) {
	const text = `[{"a":[1,true,null],"b":"x\u00e9"}, 12]`
	for n := range len(text) {
		if _, _, err := readArray(strings.NewReader(text[:n])); !errors.Is(err, source.ErrMalformed) {
			t.Errorf("%q: got %v", text[:n], err)
		}
	}
}

func TestTransportErrorStaysItself(t *testing.T) {
	for _, broken := range []error{errors.New("connection reset"), io.ErrUnexpectedEOF} {
		for _, text := range []string{"", `[{"a"`, `[{},`, `[]`} {
			_, _, err := readArray(iotest.DataErrReader(io.MultiReader(strings.NewReader(text), iotest.ErrReader(broken))))
			if !errors.Is(err, broken) || errors.Is(err, source.ErrMalformed) {
				t.Errorf("%q: got %v, want %v", text, err, broken)
			}
		}
	}
}

// An endless reader repeats one byte, and counts how many it has given.
type endless struct {
	b    byte
	read int
}

func (e *endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = e.b
	}
	e.read += len(p)
	return len(p), nil
}

func TestEndlessValueIsRefusedAtTheLimit(t *testing.T) {
	for _, c := range []struct {
		start string
		fill  byte
		want  error
		most  int
	}{
		{`[{"a":"`, 'x', limit.Row(), limit.RowBytes + 1<<20},
		{`[{"a":`, '[', limit.Depth(), 1 << 20},
	} {
		rest := &endless{b: c.fill}
		_, _, err := readArray(io.MultiReader(strings.NewReader(c.start), rest))
		if _, typed := errors.AsType[*limit.Error](err); !typed || err.Error() != c.want.Error() || rest.read > c.most {
			t.Errorf("%s: got %v after %d bytes, want %v", c.start, err, rest.read, c.want)
		}
	}
}

func TestLimitsAreExact(t *testing.T) {
	long := strings.Repeat("x", limit.RowBytes-2)
	for i, c := range []struct {
		value string
		fits  bool
	}{{`"` + long + `"`, true}, {`"x` + long + `"`, false}, {nested(limit.Nesting), true}, {nested(limit.Nesting + 1), false}} {
		_, err := jsonstream.New(strings.NewReader(c.value)).Value()
		if _, refused := errors.AsType[*limit.Error](err); refused == c.fits || c.fits && err != nil {
			t.Errorf("case %d: got %v", i, err)
		}
	}
}

func TestSkipPassesMoreThanARowButNotDeeper(t *testing.T) {
	member := `"` + strings.Repeat("x", 1<<20) + `",`
	d := jsonstream.New(strings.NewReader("[" + strings.Repeat(member, 18) + "0] 7 " + nested(limit.Nesting+1)))
	if err := d.Skip(); err != nil {
		t.Fatal(err)
	}
	if value, err := d.Value(); err != nil || string(value) != "7" {
		t.Fatalf("got %s, %v", value, err)
	}
	if _, refused := errors.AsType[*limit.Error](d.Skip()); !refused {
		t.Error("skipped a value past the nesting limit")
	}
}
