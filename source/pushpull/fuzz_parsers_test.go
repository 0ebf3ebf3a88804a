package pushpull

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	jsonv2 "github.com/go-json-experiment/json"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/source"
)

// FuzzPullResponse compares the streaming reader with decoding the whole body, in any order of members.
func FuzzPullResponse(f *testing.F) {
	f.Add(`{"cookie":2,"lastMutationIDChanges":{"c":8},"patch":[{"op":"clear"},{"op":"put","key":"t/\u00e9","value":{"a": [1]}},{"key":"k","op":"del"}]}`)
	f.Add(`{"patch":[{"op":"put","key":"","value":null},{"op":"update","key":"k","merge":{"a":1},"constrain":["a"]}],"x":[{}],"lastMutationIDChanges":{},"cookie":{"order":"3"}}`)
	f.Add(`{"cookie":2,"lastMutationIDChanges":{},"patch":[{"op":"put","key":"k"}]}`)
	f.Add(`{"error":"VersionNotSupported","versionType":"pull"} x`)
	f.Fuzz(func(t *testing.T, body string) {
		var got []string
		collect := func(op *wire.Operation) error { got = append(got, showOperation(*op)); return nil }
		r := &response{from: []byte("1"), each: collect}
		defer r.early.Close()
		if err := r.read(jsonstream.New(strings.NewReader(body))); err != nil {
			if _, past := errors.AsType[*limit.Error](err); !past && !errors.Is(err, source.ErrMalformed) {
				t.Fatalf("an untyped error: %v", err)
			}
			return
		}
		if !json.Valid([]byte(body)) {
			t.Fatalf("%q was accepted", body)
		}
		// This decoder minds the case of names, and declines a text that has one twice.
		var whole wire.PullResponse
		if jsonv2.Unmarshal([]byte(body), &whole) != nil || r.failure.Error != "" || !r.isNew() {
			return
		}
		var want []string
		for _, op := range whole.Patch {
			want = append(want, showOperation(op))
		}
		err := r.early.Each(collect)
		if err != nil || !slices.Equal(got, want) || !bytes.Equal(r.cookie, whole.Cookie) || !maps.Equal(r.changes, whole.LastMutationIDChanges) {
			t.Fatalf("%s gave %s, %v and %q, %v", body, r.cookie, r.changes, got, err)
		}
	})
}

func showOperation(op wire.Operation) string {
	return strings.Join(append([]string{op.Op, op.Key, string(op.Value), string(op.Merge)}, op.Constrain...), " | ")
}

// FuzzUpdate compares an update with the same one made on maps.
func FuzzUpdate(f *testing.F) {
	f.Add(`{"a":1,"b":{"x":1},"c\u0000":2}`, `{"b":{"y":null},"d":"\""}`, "b,c\x00,e")
	f.Add(`{}`, `{"a":1}`, "")
	f.Fuzz(func(t *testing.T, old, merge, keep string) {
		var want, fields, got map[string]any
		if jsonv2.Unmarshal([]byte(old), &want) != nil || jsonv2.Unmarshal([]byte(merge), &fields) != nil ||
			want == nil || fields == nil || max(len(old), len(merge)) > limit.Nesting {
			return
		}
		op := &wire.Operation{Merge: []byte(merge)}
		if maps.Copy(want, fields); keep != "" {
			op.Constrain = strings.Split(keep, ",")
			maps.DeleteFunc(want, func(name string, _ any) bool { return !slices.Contains(op.Constrain, name) })
		}
		row, err := updated([]byte(old), op)
		if err != nil || jsonv2.Unmarshal(row, &got) != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s with %s, kept to %q, gave %s, %v", old, merge, op.Constrain, row, err)
		}
	})
}

// FuzzCookieOrder compares the order of cookies with that of their decoded values.
func FuzzCookieOrder(f *testing.F) {
	f.Add(`9`, `{"x":1,"order":1e1}`)
	f.Add(`"\uffff"`, `{"\u006frder":"😀"}`)
	f.Add(`null`, `""`)
	f.Add(`10`, `"9"`)
	f.Add(`{"order":[]}`, `true`)
	f.Fuzz(func(t *testing.T, a, b string) {
		var orders [2]any
		cookies := [2]json.RawMessage{bytes.TrimSpace([]byte(a)), bytes.TrimSpace([]byte(b))}
		for i, cookie := range cookies {
			if jsonv2.Unmarshal(cookie, &orders[i]) != nil {
				return
			}
			if object, ok := orders[i].(map[string]any); ok {
				orders[i] = cmp.Or[any](object["order"], false)
			}
			_, isText := orders[i].(string)
			_, isNumber := orders[i].(float64)
			if valid := isText || isNumber || orders[i] == nil; valid != (checkCookie(cookie) == nil) {
				t.Fatalf("%s: %v", cookie, checkCookie(cookie))
			} else if !valid {
				return
			}
		}
		got := compareCookies(cookies[0], cookies[1])
		if want, known := compareOrders(orders[0], orders[1]); known && got != want || compareCookies(cookies[1], cookies[0]) != -got {
			t.Fatalf("%s and %s compare as %d", a, b, got)
		}
	})
}

// compareOrders does not know about numbers that one float stands for, or a number beside a string.
func compareOrders(a, b any) (order int, known bool) {
	x, aIsNumber := a.(float64)
	y, bIsNumber := b.(float64)
	switch {
	case a == nil && b == nil:
		return 0, true
	case a == nil:
		return -1, true
	case b == nil:
		return 1, true
	case aIsNumber || bIsNumber:
		return cmp.Compare(x, y), aIsNumber && bIsNumber && x != y
	}
	return slices.Compare(utf16.Encode([]rune(a.(string))), utf16.Encode([]rune(b.(string)))), true
}

// FuzzToken checks that a token is refused as incompatible, or keeps its meaning when it is stored again.
func FuzzToken(f *testing.F) {
	f.Add(`{"format":1,"client":"c","cookie":{"order": "<"},"applied":3,"demands":[{"name":"q","args":[1],"subsets":["a"]}],"unreported":{"applied":3}}`)
	f.Add(`{"format":1,"cookie":[]}`)
	f.Fuzz(func(t *testing.T, text string) {
		first, err := parseToken([]byte(text))
		if err != nil || !utf8.ValidString(text) {
			if err != nil && !errors.Is(err, source.ErrIncompatible) {
				t.Fatalf("an untyped error: %v", err)
			}
			return
		}
		back, err := parseToken(first.encode())
		if err != nil || back.Group != first.Group || back.Applied != first.Applied || !sameCookie(back.Cookie, first.Cookie) ||
			!slices.EqualFunc(named(back.Demands), named(first.Demands), sameQuery) {
			t.Fatalf("%s came back as %s, %v", text, back.encode(), err)
		}
	})
}
