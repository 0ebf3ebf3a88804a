package jsonstream_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/source"
)

// FuzzValues checks the values of a stream, and their lines, against encoding/json.
func FuzzValues(f *testing.F) {
	for _, seed := range []string{"{\"a\":\n1,\"a\":2}\r\n\n[\"\\ud800\"] 7", "1 [1,]", "{}\n\"\xff\"", "[[", "<html>", "]", "truefalse-1"} {
		f.Add(seed, false)
		f.Add(seed, true)
	}
	f.Fuzz(func(t *testing.T, text string, trickle bool) {
		var in io.Reader = strings.NewReader(text)
		if trickle {
			in = iotest.OneByteReader(in)
		}
		var got []string
		d := jsonstream.New(in)
		value, err := d.Value()
		for ; err == nil; value, err = d.Value() {
			got = append(got, fmt.Sprintf("line %d: %s", d.Line(), []byte(value)))
		}
		if _, past := errors.AsType[*limit.Error](err); past && strings.Count(text, "[")+strings.Count(text, "{") > limit.Nesting {
			return
		}
		want, whole := standardValues(text)
		if !slices.Equal(got, want) || whole != jsonstream.Ended(err) || !whole && !errors.Is(err, source.ErrMalformed) {
			t.Fatalf("%q gave %q, %v; want %q, and a clean end: %v", text, got, err, want, whole)
		}
	})
}

func standardValues(text string) (values []string, whole bool) {
	for d := json.NewDecoder(strings.NewReader(text)); ; {
		var value json.RawMessage
		if err := d.Decode(&value); err != nil || !utf8.Valid(value) {
			return values, errors.Is(err, io.EOF)
		}
		line := 1 + strings.Count(text[:int(d.InputOffset())-len(value)], "\n")
		values = append(values, fmt.Sprintf("line %d: %s", line, value))
	}
}

// FuzzSkip checks that reading token by token accepts exactly the texts that are one JSON value.
func FuzzSkip(f *testing.F) {
	for _, seed := range []string{`{"a":[1,{"b":null}],"a":"\udc00"} `, `{"a":1}}`, `{"a"`, `1 2`, ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d := jsonstream.New(strings.NewReader(text))
		err := errors.Join(d.Skip(), d.End())
		if strings.Count(text, "[")+strings.Count(text, "{") <= limit.Nesting && json.Valid([]byte(text)) != (err == nil) {
			t.Fatalf("%q gave %v", text, err)
		}
	})
}
