package pushpull

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"unicode/utf16"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/query"
)

// orderOf returns the null, number or string by which a cookie compares.
func orderOf(cookie json.RawMessage) gjson.Result {
	parsed := gjson.ParseBytes(cookie)
	if parsed.IsObject() {
		return parsed.Get("order")
	}
	return parsed
}

func isNull(cookie json.RawMessage) bool { return cookie == nil || string(cookie) == "null" }

func checkCookie(cookie json.RawMessage) error {
	if kind := orderOf(cookie).Type; kind != gjson.Number && kind != gjson.String && !isNull(cookie) {
		return jsonstream.Malformed("a cookie must be null, a number, a string, or an object whose order is a number or a string")
	}
	return nil
}

// compareCookies orders checked cookies as the Replicache client does: null first, numbers
// by value, and all else as JavaScript compares text.
func compareCookies(a, b json.RawMessage) int {
	x, y := orderOf(a), orderOf(b)
	switch {
	case x.Type == gjson.Null || y.Type == gjson.Null:
		return cmp.Compare(x.Type, y.Type)
	case x.Type == gjson.Number && y.Type == gjson.Number:
		m, _ := query.ParseValue([]byte(x.Raw)) // they are valid
		n, _ := query.ParseValue([]byte(y.Raw))
		return m.Compare(n)
	}
	return slices.Compare(units(x), units(y))
}

func units(order gjson.Result) []uint16 {
	text := order.Str
	if order.Type == gjson.Number {
		text = string(canonical([]byte(order.Raw)))
	}
	return utf16.Encode([]rune(text))
}

// sameCookie reports whether two cookies are one value. Objects of one order need not be.
func sameCookie(a, b json.RawMessage) bool {
	return isNull(a) && isNull(b) || bytes.Equal(canonical(a), canonical(b))
}

// canonical returns one spelling for all the ways to write a JSON value. Integers stay exact.
func canonical(text []byte) []byte {
	value := jsontext.Value(text).Clone()
	if value.Canonicalize(jsontext.CanonicalizeRawInts(false)) != nil {
		return text
	}
	return value
}
