package wire

import (
	"bytes"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/base/limit"
)

// box is the only field of a row that stands for a value which is not an object.
const box = "$value"

// ValidTable reports whether rows of table can have a wire key.
func ValidTable(table string) bool { return !strings.Contains(table, "/") }

// JoinKey returns the wire key of a row in a valid table. It is the inverse of [SplitKey].
func JoinKey(table, key string) string {
	if table == "" && !hasInnerSlash(key) {
		return key
	}
	return table + "/" + key
}

// SplitKey returns the row that a wire key names. No two wire keys name one row.
func SplitKey(wireKey string) (table, key string) {
	if !hasInnerSlash(wireKey) {
		return "", wireKey
	}
	table, key, _ = strings.Cut(wireKey, "/")
	return table, key
}

func hasInnerSlash(key string) bool { return strings.Contains(strings.TrimLeft(key, "/"), "/") }

// ToRow returns the row for a wire value, which is valid JSON. It is the inverse of [ToValue].
func ToRow(value []byte) []byte {
	if !needsBox(value) {
		return value
	}
	return append(append([]byte(`{"`+box+`":`), value...), '}')
}

// ToValue returns the wire value of a row.
func ToValue(row []byte) []byte {
	if inner, ok := unbox(row); ok && needsBox(inner) {
		return inner
	}
	return row
}

// needsBox reports whether value is not an object, or would be taken for the box of one that is not.
func needsBox(value []byte) bool {
	for range limit.Nesting {
		if !bytes.HasPrefix(bytes.TrimSpace(value), []byte("{")) {
			return true
		}
		var boxed bool
		if value, boxed = unbox(value); !boxed {
			break
		}
	}
	return false
}

func unbox(object []byte) (inner []byte, ok bool) {
	// Nearly every row is ruled out here, without being parsed.
	if !bytes.HasPrefix(bytes.TrimLeft(object, "{ \t\r\n"), []byte(`"`+box+`"`)) {
		return nil, false
	}
	members := 0
	gjson.ParseBytes(object).ForEach(func(_, value gjson.Result) bool {
		members++
		inner = []byte(value.Raw)
		return members == 1
	})
	return inner, members == 1
}
