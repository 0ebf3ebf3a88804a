package query

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// ParseValue returns the value of a field, given its JSON text.
func ParseValue(text []byte) (Value, error) {
	if !json.Valid(text) || !utf8.Valid(text) {
		return Value{}, invalid("%.40q is not a JSON value", text)
	}
	switch text = bytes.TrimSpace(text); text[0] {
	case 'n':
		return Value{}, nil
	case 'f':
		return Value{kind: Bool}, nil
	case 't':
		return Value{kind: Bool, whole: 1}, nil
	case '"':
		return stringValue(unquote(text[1 : len(text)-1])), nil
	case '{', '[':
		return Value{kind: Composite}, nil
	}
	if !bytes.ContainsAny(text, ".eE") {
		if n, err := strconv.ParseInt(string(text), 10, 64); err == nil {
			return Value{kind: Number, whole: n}, nil
		}
		return longValue(string(text)), nil
	}
	return parseReal(text), nil
}

// unquote decodes the inside of a valid JSON string as SQLite does. Where
// encoding/json gives U+FFFD for every lone surrogate, this keeps each one, in the
// three bytes that UTF-8 would give it.
func unquote(text []byte) string {
	if bytes.IndexByte(text, '\\') < 0 {
		return string(text)
	}
	out := make([]byte, 0, len(text))
	for {
		before, escape, found := bytes.Cut(text, []byte(`\`))
		out = append(out, before...)
		if !found {
			return string(out)
		}
		if escape[0] != 'u' {
			out, text = append(out, "\"\\/\b\f\n\r\t"[strings.IndexByte(`"\/bfnrt`, escape[0])]), escape[1:]
			continue
		}
		r := hexRune(escape[1:])
		if text = escape[5:]; bytes.HasPrefix(text, []byte(`\u`)) {
			if pair := utf16.DecodeRune(r, hexRune(text[2:])); pair != utf8.RuneError {
				r, text = pair, text[6:]
			}
		}
		if utf16.IsSurrogate(r) {
			out = append(out, 0xed, 0x80|byte(r>>6&0x3f), 0x80|byte(r&0x3f))
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
}

func hexRune(text []byte) rune {
	n, _ := strconv.ParseUint(string(text[:4]), 16, 16) // the JSON is valid
	return rune(n)
}

// quote returns s as a JSON string, with the lone surrogates that unquote kept.
func quote(s string) []byte {
	out := append(make([]byte, 0, len(s)+2), '"')
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if len(s) >= 3 && s[0] == 0xed && s[1]&0xe0 == 0xa0 && s[2]&0xc0 == 0x80 {
			r, size = 0xd000|rune(s[1]&0x3f)<<6|rune(s[2]&0x3f), 3
		}
		switch s = s[size:]; {
		case r == '"' || r == '\\':
			out = append(out, '\\', byte(r))
		case r < ' ' || utf16.IsSurrogate(r):
			out = fmt.Appendf(out, `\u%04x`, r)
		default:
			out = utf8.AppendRune(out, r)
		}
	}
	return append(out, '"')
}

// fitsJSON reports whether some JSON string holds s.
func fitsJSON(s string) bool {
	if utf8.ValidString(s) {
		return true
	}
	quoted := quote(s)
	return unquote(quoted[1:len(quoted)-1]) == s
}
