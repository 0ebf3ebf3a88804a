package poll

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/query"
)

// These prefixes put the field or the parameter that a setting names in another place.
const (
	inHeader  = "header:" // a header of the response
	inLastRow = "last:"   // a field of the page's last row
	inBody    = "body:"   // a field of the request's body
)

// An address is one request for a page.
type address struct {
	url  *url.URL
	body map[string]any // nil for a GET
}

// parseBody reads the JSON object that is posted, and keeps its numbers exact.
func parseBody(text string) (body map[string]any, err error) {
	if text == "" {
		return nil, nil
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if !json.Valid([]byte(text)) || decoder.Decode(&body) != nil || body == nil {
		return nil, errors.New(`poll: Body (--body) must be a JSON object, such as {"query":"…"}`)
	}
	return body, nil
}

// with returns the address with a parameter set. A value in the body keeps its JSON type.
func (a address) with(param string, value gjson.Result) address {
	if name, found := strings.CutPrefix(param, inBody); found {
		return address{a.url, withMember(a.body, query.ParsePath(name), json.RawMessage(value.Raw))}
	}
	return address{withParam(a.url, param, text(value)), a.body}
}

// get returns a parameter's value, which does not exist if the address has none.
func (a address) get(param string) gjson.Result {
	if name, found := strings.CutPrefix(param, inBody); found {
		return parseField(name).in(marshal(a.body))
	}
	if values := a.url.Query(); values.Has(param) {
		return stringValue(values.Get(param))
	}
	return gjson.Result{}
}

// sends reports whether the address has value in a parameter that may be a cursor.
func (a address) sends(value string) bool {
	for name, values := range a.url.Query() {
		if !isPageSize(name) && slices.Contains(values, value) {
			return true
		}
	}
	return holds(a.body, value)
}

// holds does the same for the members of a body, at any depth.
func holds(object map[string]any, value string) bool {
	for name, member := range object {
		if inner, nested := member.(map[string]any); nested && holds(inner, value) || !isPageSize(name) && fmt.Sprint(member) == value {
			return true
		}
	}
	return false
}

func isPageSize(name string) bool {
	return slices.Contains([]string{"perpage", "pagesize", "pagelimit", "pagelen", "limit", "size", "count", "maxresults", "top", "take", "rows"}, plain(name))
}

// pageSize returns the number of rows that the address asks for under a usual name, or 0.
func (a address) pageSize() (size int) {
	note := func(name, value string) {
		if n, err := strconv.Atoi(value); err == nil && isPageSize(name) && n > 0 && (size == 0 || n < size) {
			size = n
		}
	}
	for name, values := range a.url.Query() {
		note(name, values[0])
	}
	for name, value := range a.body {
		note(name, fmt.Sprint(value))
	}
	return size
}

// withParam sets one parameter, and leaves the others byte for byte.
func withParam(u *url.URL, name, value string) *url.URL {
	pairs := slices.DeleteFunc(strings.Split(u.RawQuery, "&"), func(pair string) bool {
		key, _, _ := strings.Cut(pair, "=")
		key, _ = url.QueryUnescape(key)
		return pair == "" || key == name
	})
	changed := *u
	changed.RawQuery = strings.Join(append(pairs, url.Values{name: {value}}.Encode()), "&")
	return &changed
}

// withMember returns a copy of object with value at path.
func withMember(object map[string]any, path query.Path, value any) map[string]any {
	changed := map[string]any{}
	maps.Copy(changed, object)
	if len(path) > 1 {
		inner, _ := object[path[0]].(map[string]any)
		value = withMember(inner, path[1:], value)
	}
	changed[path[0]] = value
	return changed
}

// marshal writes a value that encoding/json always accepts, with an object's members in order.
func marshal(value any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return bytes.TrimSpace(out.Bytes())
}

func stringValue(text string) gjson.Result { return gjson.ParseBytes(marshal(text)) }
