package cache_test

import (
	"encoding/json"
	"errors"
	"math/big"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/gctest"
	"github.com/claimcache/claimcache/source"
)

func TestDecodedRowsOutliveGarbageCollections(t *testing.T) {
	r, words := newRig(t), gctest.Words()
	row := source.Change{Key: "1", Value: sure(json.Marshal(map[string][]string{"words": words}))(t)}
	view := cache.View[map[string][]string](r.load(r.claim(), row))
	gctest.Collect(t)
	for range 60 {
		if got := sure(view.Get(r.Ctx, "1"))(t); !slices.Equal(got["words"], words) {
			t.Fatal("the words are not those that were stored")
		}
	}
}

type (
	embedded struct{ Inner, Shadowed, Twice int }
	rival    struct{ Twice int }
)

type serial int64

func (s *serial) UnmarshalJSON(text []byte) error { return json.Unmarshal(text, (*int64)(s)) }

// A motley has the kinds of field on which decoders disagree.
type motley struct {
	embedded
	rival
	Shadowed string
	UserID   int
	Hidden   int   `json:"-"`
	Quoted   int64 `json:"quoted,string"`
	Number   json.Number
	Digits   json.Number `json:",string"`
	Serial   serial      `json:",string"`
	ByNumber map[json.Number]int
	Numbers  map[string][]*json.Number
	Raw      json.RawMessage
	Any      any
	Bytes    []byte
	Pair     [2]int
	ByID     map[int]string
	When     time.Time
	For      time.Duration
	Big      *big.Int
	Address  netip.Addr
}

func TestRowsAreDecodedAsByTheStandardLibrary(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim())
	for _, text := range []string{
		`{"Inner":1,"Shadowed":"x","Twice":4,"Hidden":2,"-":3,"unknown":[{}]}`, `{"userid":1}`, `{"user_id":1}`, `{"UserID":1,"USERID":2}`,
		`{"UserID":1.5}`, `{"UserID":1e2}`, `{"UserID":"1"}`, `{"UserID":9223372036854775808}`, `{"UserID":null}`,
		`{"quoted":"9007199254740993"}`, `{"quoted":1}`, `{"Shadowed":"\ud800 \u00e9 \u0000"}`,
		`{"Number":1.50}`, `{"Number":"12"}`, `{"Number":"x"}`, `{"Number":null}`, `{"Number":true}`, `{"Numbers":{"a":[1e400,null]}}`,
		`{"Digits":"1.0"}`, `{"Digits":1}`, `{"Serial":"42"}`, `{"ByNumber":{"1.5":1}}`,
		`{"Raw":{"a":[1.0]}}`, `{"Raw":null}`, `{"Any":{"a":[1,"b",null]}}`, `{"Any":1e400}`,
		`{"Bytes":"YQ=="}`, `{"Bytes":[1,2]}`, `{"Bytes":"!"}`, `{"Pair":[1]}`, `{"Pair":[1,2,3]}`, `{"ByID":{"7":"a"}}`, `{"ByID":{"x":"a"}}`,
		`{"When":"2024-01-02T03:04:05.5Z"}`, `{"When":"2024-01-02"}`, `{"For":1500}`, `{"For":"1s"}`,
		`{"Big":123456789012345678901234567890}`, `{"Address":"::1"}`, `{"Address":1}`,
	} {
		r.commit(c, enginetest.Put("1", text))
		agreesWithStandard[motley](t, c)
		agreesWithStandard[map[string]any](t, c)
	}
}

func agreesWithStandard[T any](t *testing.T, from cache.Readable) {
	t.Helper()
	var want T
	text := sure(cache.View[json.RawMessage](from).Get(t.Context(), "1"))(t)
	refusal := json.Unmarshal(text, &want)
	got, err := cache.View[T](from).Get(t.Context(), "1")
	if (err == nil) != (refusal == nil) || err == nil && !reflect.DeepEqual(got, want) {
		t.Errorf("%s gives %+v, %v; want %+v, %v", text, got, err, want, refusal)
	}
	if standard, ok := errors.AsType[*json.UnmarshalTypeError](refusal); ok {
		if ours, ok := errors.AsType[*json.UnmarshalTypeError](err); !ok || ours.Type != standard.Type {
			t.Errorf("%s fails with %v; want %v", text, err, refusal)
		}
	}
}
