package querymodel

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/claimcache/claimcache/query"
)

// A value is nil, a *big.Float, a decimal, a string, a bool or a composite.
type value any

// A decimal is a number with a fraction that is no float. It has no exponent and no zero to spare.
type decimal string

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

// decodeNumber keeps a number exact, unless it has a point or an exponent and could be a float that was
// printed to some number of digits, or its exponent is past 400.
func decodeNumber(text string) value {
	if n, ok := new(big.Int).SetString(text, 10); ok {
		return new(big.Float).SetInt(n)
	}
	significand, exponent, _ := strings.Cut(strings.ToLower(text), "e")
	digits := len(strings.Trim(strings.ReplaceAll(significand, ".", ""), "-0"))
	exact := rational(text)
	nearest := first(exact.Float64())
	switch scale := first(strconv.Atoi(exponent)); {
	case digits <= 17, scale > 400, scale < -400:
		return float(nearest)
	case !math.IsInf(nearest, 0) && rational(big.NewFloat(nearest).Text('e', digits-1)).Cmp(exact) == 0:
		return float(nearest)
	case exact.IsInt():
		return new(big.Float).SetInt(exact.Num())
	}
	return decimal(exact.FloatString(first(exact.FloatPrec())))
}

func rational(text string) *big.Rat { return first(new(big.Rat).SetString(text)) }

// compareNumbers puts a float with a fraction where JSON's text for it is.
func compareNumbers(a, b value) int {
	x, xIsFloat := a.(*big.Float)
	y, yIsFloat := b.(*big.Float)
	switch {
	case xIsFloat && yIsFloat:
		return x.Cmp(y)
	case xIsFloat && x.IsInf():
		return x.Sign()
	case yIsFloat && y.IsInf():
		return -y.Sign()
	}
	return rational(string(encode(a))).Cmp(rational(string(encode(b))))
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
	case *big.Float, decimal:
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
	case *big.Float, decimal:
		return compareNumbers(a, b)
	case string:
		return compareStrings(a.(string), b)
	case bool:
		return strings.Compare(strconv.FormatBool(a.(bool)), strconv.FormatBool(b))
	default:
		return 0
	}
}
