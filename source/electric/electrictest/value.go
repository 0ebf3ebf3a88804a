package electrictest

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/claimcache/claimcache/internal/remote/pg"
)

// cells holds a row as Postgres's text for each column.
type cells []string

// null is a cell that is SQL NULL. Postgres has no text with a NUL in it.
const null = "\x00"

type column struct {
	pg.Column
	label []byte // the name as a JSON string
}

// cell converts a value of a [Row].
func (c *column) cell(value any) (string, error) {
	if value == nil {
		return null, nil
	}
	text, err := c.text(value, c.Dims > 0)
	if err == nil && (strings.Contains(text, null) || !utf8.ValidString(text)) {
		err = errors.New("text must be UTF-8 without NUL")
	}
	if err != nil {
		return "", fmt.Errorf("column %q of type %s cannot take %.40q: %w", c.Name, c.Type, fmt.Sprint(value), err)
	}
	return text, nil
}

func (c *column) text(value any, isArray bool) (string, error) {
	text, isText := value.(string)
	switch {
	case isArray && isText:
		_, err := c.Append(nil, []byte(text))
		return text, err
	case isArray:
		return c.array(reflect.ValueOf(value))
	case isText:
		return c.normal(text)
	case c.Type == "json" || c.Type == "jsonb":
		encoded, err := json.Marshal(value)
		return string(encoded), err
	}
	switch v := value.(type) {
	case time.Time:
		return c.moment(v), nil
	case []byte:
		return `\x` + hex.EncodeToString(v), nil
	case int:
		return c.normal(strconv.Itoa(v))
	case float64:
		return c.normal(strconv.FormatFloat(v, 'f', -1, 64))
	}
	return c.normal(fmt.Sprint(value))
}

func (c *column) array(list reflect.Value) (string, error) {
	if list.Kind() != reflect.Slice {
		return "", errors.New("an array takes a slice")
	}
	items := make([]string, list.Len())
	for i := range items {
		item := list.Index(i).Interface()
		items[i] = "NULL"
		if item == nil {
			continue
		}
		_, isBytes := item.([]byte)
		nested := !isBytes && reflect.TypeOf(item).Kind() == reflect.Slice && !strings.HasPrefix(c.Type, "json")
		text, err := c.text(item, nested)
		if err != nil {
			return "", err
		}
		if !nested && (text == "" || strings.EqualFold(text, "null") || strings.ContainsAny(text, "{},\"\\ \t\r\n")) {
			text = `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`
		}
		items[i] = text
	}
	return "{" + strings.Join(items, ",") + "}", nil
}

// normal checks text as Postgres would, and returns what Postgres would print.
func (c *column) normal(text string) (string, error) {
	switch c.Type {
	case "int2", "int4", "int8":
		n, err := strconv.ParseInt(text, 10, c.bits())
		return strconv.FormatInt(n, 10), err
	case "float4", "float8", "numeric":
		return c.number(text)
	case "bool":
		b, err := strconv.ParseBool(text)
		return strconv.FormatBool(b)[:1], err
	case "uuid":
		if raw, err := hex.DecodeString(strings.ReplaceAll(text, "-", "")); err != nil || len(raw) != 16 {
			return "", errors.New("not a UUID")
		}
		return strings.ToLower(text), nil
	case "json", "jsonb":
		if !json.Valid([]byte(text)) {
			return "", errors.New("not JSON")
		}
	case "date", "time", "timestamp", "timestamptz":
		return c.parseMoment(text)
	}
	return text, nil
}

// bits returns the size of a type such as int4 or float8.
func (c *column) bits() int { return int(c.Type[len(c.Type)-1]-'0') * 8 }

func (c *column) number(text string) (string, error) {
	bits := 64
	if c.Type == "float4" {
		bits = 32
	}
	f, err := strconv.ParseFloat(text, bits)
	switch {
	case err != nil:
		return "", err
	case math.IsNaN(f):
		return "NaN", nil
	case math.IsInf(f, 1):
		return "Infinity", nil
	case math.IsInf(f, -1):
		return "-Infinity", nil
	case c.Type != "numeric" && (f == 0 || 1e-4 <= math.Abs(f) && math.Abs(f) < 1e15):
		return strconv.FormatFloat(f, 'f', -1, bits), nil
	case c.Type != "numeric":
		return strconv.FormatFloat(f, 'e', -1, bits), nil
	}
	exact, ok := new(big.Rat).SetString(text)
	if !ok {
		return "", errors.New("not a number")
	}
	digits, _ := exact.FloatPrec()
	if _, fraction, _ := strings.Cut(text, "."); !strings.ContainsAny(text, "eE") {
		digits = len(fraction)
	}
	if c.Precision > 0 {
		digits = c.Scale
	}
	return exact.FloatString(digits), nil
}

func (c *column) moment(t time.Time) string {
	switch t = t.UTC(); c.Type {
	case "date":
		return t.Format(time.DateOnly)
	case "time":
		return t.Format("15:04:05.999999")
	case "timestamp":
		return t.Format("2006-01-02 15:04:05.999999")
	}
	return t.Format("2006-01-02 15:04:05.999999-07")
}

func (c *column) parseMoment(text string) (string, error) {
	layouts := []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02 15:04:05Z07", "2006-01-02 15:04:05Z07:00",
		time.DateTime, time.DateOnly, time.TimeOnly}
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			return c.moment(t), nil
		}
	}
	// Go has no such times, so they are taken as Postgres would print them.
	if year, _ := splitYear(text); year < 0 || year > 9999 || text == "24:00:00" {
		return text, nil
	}
	return "", errors.New("not a time")
}

// splitYear returns the signed year of a date or timestamp, and what follows it.
func splitYear(text string) (year int, rest string) {
	switch text {
	case "infinity":
		return math.MaxInt, ""
	case "-infinity":
		return math.MinInt, ""
	}
	digits, rest, _ := strings.Cut(text, "-")
	year, _ = strconv.Atoi(digits)
	if rest, bc := strings.CutSuffix(rest, " BC"); bc {
		return -year, rest
	}
	return year, rest
}

// comparer returns Postgres's order on the column's cells that are not null.
func (c *column) comparer() func(a, b string) int {
	if c.Dims > 0 {
		return strings.Compare
	}
	switch c.Type {
	case "int2", "int4", "int8":
		return compareIntegers
	case "float4", "float8", "numeric":
		return compareNumbers
	case "date", "timestamp", "timestamptz":
		return compareMoments
	case "bool", "uuid", "time":
		return strings.Compare
	}
	return func(a, b string) int {
		return cmp.Or(strings.Compare(strings.ToLower(a), strings.ToLower(b)), strings.Compare(b, a))
	}
}

func compareIntegers(a, b string) int {
	x, _ := strconv.ParseInt(a, 10, 64) // cells were checked
	y, _ := strconv.ParseInt(b, 10, 64)
	return cmp.Compare(x, y)
}

func compareNumbers(a, b string) int {
	x, _ := strconv.ParseFloat(a, 64)
	y, _ := strconv.ParseFloat(b, 64)
	switch {
	case math.IsNaN(x) || math.IsNaN(y):
		return cmp.Compare(y, x) // Go puts NaN first and Postgres last
	case x != y || a == b:
		return cmp.Compare(x, y)
	}
	// Both numbers are finite here, since equal infinities have the same text.
	exactA, _ := new(big.Rat).SetString(a)
	exactB, _ := new(big.Rat).SetString(b)
	return exactA.Cmp(exactB)
}

func compareMoments(a, b string) int {
	yearA, restA := splitYear(a)
	yearB, restB := splitYear(b)
	return cmp.Or(cmp.Compare(yearA, yearB), strings.Compare(restA, restB))
}
