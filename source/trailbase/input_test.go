package trailbase

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/source"
)

func eventKeys(body io.Reader) (keys []string, err error) {
	err = readEvents(body, "id", func(r record) { keys = append(keys, r.key) })
	return keys, err
}

func FuzzParsers(f *testing.F) {
	f.Add([]byte(`{"cursor":"x","total_count":2,"records":[{"id":1},{"id":{"id":"AA=="}}],"more":[1]}`))
	f.Add([]byte(`{"records":[{"id":1.5}]}`))
	f.Add([]byte(`{"records":[{"id":1}`))
	f.Add([]byte(": ping\n\ndata: {\"Insert\":{\"id\":1},\"seq\":1}\n\ndata: {\"Delete\":{\"id\":1},\"seq\":2}\n\n"))
	f.Add([]byte("data: {\"Error\":{\"status\":2},\"seq\":1}\r\n\r\n"))
	f.Add([]byte("data: {\"Update\":null}\n\n"))
	f.Fuzz(func(t *testing.T, input []byte) {
		check := func(r record) {
			if r.key == "" || len(r.key) > limit.KeyBytes || r.row != nil && r.row[0] != '{' {
				t.Fatalf("the key %q has the row %q", r.key, r.row)
			}
		}
		rows := 0
		p, err := readPage(bytes.NewReader(input), "id", func(r record) error {
			check(r)
			rows++
			return nil
		})
		_, tooLarge := errors.AsType[*limit.Error](err)
		switch text := bytes.TrimPrefix(input, []byte("\uFEFF")); {
		case err == nil && (p.rows != rows || !json.Valid(text)):
			t.Fatalf("it took %d rows and counted %d; valid JSON: %v", rows, p.rows, json.Valid(text))
		case err != nil && !tooLarge && !errors.Is(err, source.ErrMalformed):
			t.Fatalf("an error of no known kind: %v", err)
		}

		var whole []string
		err = readEvents(bytes.NewReader(input), "id", func(r record) {
			check(r)
			whole = append(whole, r.key)
		})
		if err == nil {
			t.Fatal("a stream ended for no reason")
		}
		if !bytes.Contains(input, []byte("\uFEFF")) {
			if pieces, _ := eventKeys(iotest.OneByteReader(bytes.NewReader(input))); !slices.Equal(whole, pieces) {
				t.Fatalf("whole it has %q, and in pieces %q", whole, pieces)
			}
		}
	})
}

func TestEventsAsTheyMayBeWritten(t *testing.T) {
	large := strings.Repeat("x", 100<<10)
	keys, err := eventKeys(strings.NewReader("\uFEFFdata: {\"Insert\":{\"id\":1,\"v\":\"" + large + "\"}}\r\n\r\n:\r\n\r\n" +
		"data: {\"Delete\":\ndata: {\"id\":2}}\n\ndata: {\"Update\":{\"id\":3}}"))
	if !slices.Equal(keys, []string{"1", "2"}) || !errors.Is(err, fetch.ErrEnded) {
		t.Fatalf("got %q and %v", keys, err)
	}
}

type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = 'x'
	}
	e.read += len(p)
	return len(p), nil
}

func TestAnEndlessRecordIsRefused(t *testing.T) {
	if racetest.Short() {
		t.Skip("it reads a row's limit twice")
	}
	var event, page endless
	_, eventErr := eventKeys(io.MultiReader(strings.NewReader(`data: {"Insert":{"v":"`), &event))
	_, pageErr := readPage(io.MultiReader(strings.NewReader(`{"records":[{"v":"`), &page), "id", nil)
	for _, err := range []error{eventErr, pageErr} {
		if _, ok := errors.AsType[*limit.Error](err); !ok || max(event.read, page.read) > 3*limit.RowBytes {
			t.Errorf("got %v after %d and %d bytes", err, event.read, page.read)
		}
	}
}

func TestAFullBufferAsksForAListing(t *testing.T) {
	b, now := newBuffer(time.Minute), time.Unix(0, 0)
	latest := now.Add(1000 * time.Hour)
	for n := range 3 * bufferKeys {
		now = now.Add(time.Second)
		b.add(record{key: strconv.Itoa(n)}, now)
		if asks := !b.listAt(latest).After(now); len(b.entries) > bufferKeys || asks != (n >= bufferKeys) {
			t.Fatalf("after %d events it holds %d, and asks for a listing: %v", n+1, len(b.entries), asks)
		}
	}
}

func TestABurstAsksForAListingAfterAPause(t *testing.T) {
	b, now := newBuffer(time.Minute), time.Unix(0, 0)
	latest := now.Add(time.Hour)
	expect := func(want time.Time) {
		t.Helper()
		if got := b.listAt(latest); !got.Equal(want) {
			t.Fatalf("it asks for a listing at %v, want %v", got, want)
		}
	}
	for range burstEvents {
		expect(latest)
		b.add(record{key: "1"}, now)
	}
	b.listing(now) // which may be ahead of the commit
	expect(now.Add(time.Minute))
	b.listing(now.Add(time.Minute))
	expect(latest)
}

func TestAnEventThatNeverCommitsIsGivenUp(t *testing.T) {
	b, start := newBuffer(time.Minute), time.Unix(0, 0)
	b.add(record{key: "1", row: []byte(`{}`)}, start)
	var reads []time.Duration
	for now, latest := start, start.Add(time.Hour); now.Before(latest); {
		keys, next := b.take(now, latest)
		if keys == nil {
			now = next
			continue
		}
		reads = append(reads, now.Sub(start)/time.Millisecond)
		b.saw(record{key: "1"})
	}
	if want := []time.Duration{0, 100, 1100, 11100}; !slices.Equal(reads, want) {
		t.Fatalf("it was read after %d ms, want %d", reads, want)
	}
}
