package querymodel

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/claimcache/claimcache/query"
)

// A value is nil, a *big.Float, a string, a bool or a composite.
type value any

type composite struct{}

type member struct {
	name, quoted string
	value        json.RawMessage
}

// members lists an object's members with their duplicates, and none of any other value.
func members(text []byte) (list []member) {
	d := json.NewDecoder(bytes.NewReader(text))
	if open, _ := d.Token(); open != json.Delim('{') {
		return nil
	}
	for d.More() {
		from := d.InputOffset()
		must(d.Token())
		m := member{quoted: strings.TrimLeft(string(text[from:d.InputOffset()]), ", \t\r\n")}
		m.name = decodeString(m.quoted)
		must(0, d.Decode(&m.value))
		list = append(list, m)
	}
	return list
}

// must stops a test that gave the model something other than JSON.
func must[T any](v T, err error) T {
	if err != nil {
		panic("querymodel: " + err.Error())
	}
	return v
}

func fieldText(text []byte, path query.Path) []byte {
	if len(path) == 0 {
		return text
	}
	for _, m := range members(text) {
		if m.name == path[0] {
			return fieldText(m.value, path[1:])
		}
	}
	return []byte("null")
}

func decode(json []byte) value {
	switch text := string(json); text[0] {
	case 'n':
		return nil
	case 't', 'f':
		return text == "true"
	case '"':
		return decodeString(text)
	case '{', '[':
		return composite{}
	default:
		return decodeNumber(text)
	}
}

var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|\\u....|\\.`)

// decodeString gives a lone surrogate the bytes of its own code point.
func decodeString(quoted string) string {
	return escapes.ReplaceAllStringFunc(quoted[1:len(quoted)-1], func(escape string) (s string) {
		if n, err := strconv.ParseUint(escape[2:], 16, 16); err == nil && 0xd800 <= n && n <= 0xdfff {
			return string([]byte{0xed, byte(0x80 + n/64%64), byte(0x80 + n%64)})
		}
		must(0, json.Unmarshal([]byte(`"`+escape+`"`), &s))
		return s
	})
}

// decodeNumber keeps an integer exact. Any other number is the float nearest
// to its first 19 digits, or its first 20 if they are below the bound.
func decodeNumber(text string) *big.Float {
	if n, ok := new(big.Int).SetString(text, 10); ok {
		return new(big.Float).SetInt(n)
	}
	const bound = "18446744073709551600"
	significand, _, _ := strings.Cut(strings.ToLower(text), "e")
	digits := strings.TrimLeft(strings.ReplaceAll(significand, ".", ""), "-0")
	exact, _ := new(big.Rat).SetString(text)
	if len(digits) >= len(bound) {
		keep := len(bound)
		if digits[:keep] >= bound {
			keep--
		}
		share, _ := new(big.Rat).SetString(digits[:keep] + strings.Repeat("0", len(digits)-keep) + "/" + digits)
		exact.Mul(exact, share)
	}
	nearest, _ := exact.Float64()
	return float(nearest)
}

// float takes a float that is too large for an int64 to mean what encoding/json writes for it.
func float(f float64) *big.Float {
	if n, _ := big.NewFloat(f).Int(nil); n == nil || n.IsInt64() {
		return big.NewFloat(f)
	}
	written, _ := new(big.Rat).SetString(string(must(json.Marshal(f))))
	return new(big.Float).SetInt(written.Num())
}

func argument(v query.Value) value {
	switch x := v.Any().(type) {
	case int64:
		return new(big.Float).SetInt64(x)
	case float64:
		return float(x)
	case json.Number:
		return decodeNumber(string(x))
	case time.Time:
		if year := x.Year(); year < 0 || year > 9999 {
			return fmt.Sprintf("%+010d", year) + x.Format("-01-02T15:04:05.999999999Z07:00")
		}
		return x.Format(time.RFC3339Nano)
	default:
		if v.Kind() == query.Composite {
			return composite{}
		}
		return x
	}
}

func rank(v value) int {
	switch v.(type) {
	case nil:
		return 0
	case *big.Float:
		return 1
	case string:
		return 2
	case bool:
		return 3
	default:
		return 4
	}
}

// compare orders a field's value and any other.
func compare(a, b value) int {
	if rank(a) != rank(b) {
		return cmp.Compare(rank(a), rank(b))
	}
	switch b := b.(type) {
	case *big.Float:
		return a.(*big.Float).Cmp(b)
	case string:
		return compareStrings(a.(string), b)
	case bool:
		return strings.Compare(strconv.FormatBool(a.(bool)), strconv.FormatBool(b))
	default:
		return 0
	}
}
