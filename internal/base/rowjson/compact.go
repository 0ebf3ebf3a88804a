package rowjson

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strings"

	"github.com/claimcache/claimcache/internal/base/limit"
)

// isStored reports whether UTF-8 text is a row in stored form already, as nearly every row that
// a server sends is. It takes a fraction of the time of formatting the text. It explains nothing, so
// what it does not accept goes to the library.
//
// Each skip function below returns what follows the thing that text begins with, or nil if text
// does not begin with such a thing. Nothing begins nil, so a failure passes through them all.
func isStored(text []byte) bool {
	rest := skipValue(text, limit.Nesting)
	return rest != nil && len(rest) == 0 && text[0] == '{'
}

// skipValue allows so many levels of nesting.
func skipValue(text []byte, levels int) []byte {
	if len(text) == 0 {
		return nil
	}
	switch text[0] {
	case '"':
		return skipString(text)
	case '{':
		return skipMembers(text[1:], '}', levels)
	case '[':
		return skipMembers(text[1:], ']', levels)
	case 't':
		return skipWord(text, "true")
	case 'f':
		return skipWord(text, "false")
	case 'n':
		return skipWord(text, "null")
	}
	return skipNumber(text)
}

// skipMembers skips the rest of an object or an array, with the byte that closes it.
func skipMembers(text []byte, closing byte, levels int) []byte {
	if levels == 0 {
		return nil
	}
	for more := !begins(text, closing); more; {
		if closing == '}' {
			text = skipByte(skipString(text), ':')
		}
		text = skipValue(text, levels-1)
		more = begins(text, ',')
		if more {
			text = text[1:]
		}
	}
	return skipByte(text, closing)
}

func begins(text []byte, b byte) bool { return len(text) > 0 && text[0] == b }

func skipByte(text []byte, b byte) []byte {
	if !begins(text, b) {
		return nil
	}
	return text[1:]
}

func skipWord(text []byte, word string) []byte {
	if !bytes.HasPrefix(text, []byte(word)) {
		return nil
	}
	return text[len(word):]
}

func skipString(text []byte) []byte {
	text = skipPlain(skipByte(text, '"'))
	for begins(text, '\\') {
		text = skipPlain(skipEscape(text[1:]))
	}
	return skipByte(text, '"')
}

// skipPlain skips up to the first quote, backslash or control character, eight bytes at a time.
func skipPlain(text []byte) []byte {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; len(text) >= 8; text = text[8:] {
		word := binary.LittleEndian.Uint64(text)
		// Subtracting sets the high bit of each ASCII byte that is too small. Its borrow only spoils later bytes.
		special := ((word - ones*' ') | ((word ^ ones*'"') - ones) | ((word ^ ones*'\\') - ones)) &^ word & highs
		if special != 0 {
			return text[bits.TrailingZeros64(special)/8:]
		}
	}
	for len(text) > 0 && text[0] >= ' ' && text[0] != '"' && text[0] != '\\' {
		text = text[1:]
	}
	return text
}

// skipEscape skips what follows a backslash. It refuses the escapes that the stored form may change.
func skipEscape(text []byte) []byte {
	switch {
	case len(text) > 0 && strings.IndexByte(`"\/bfnrt`, text[0]) >= 0:
		return text[1:]
	case len(text) < 5 || text[0] != 'u' || string(text[1:4]) == "000":
		return nil
	}
	for _, digit := range text[1:5] {
		if strings.IndexByte("0123456789abcdefABCDEF", digit) < 0 {
			return nil
		}
	}
	return text[5:]
}

func skipNumber(text []byte) []byte {
	if begins(text, '-') {
		text = text[1:]
	}
	if begins(text, '0') {
		text = text[1:]
	} else {
		text = skipDigits(text)
	}
	if begins(text, '.') {
		text = skipDigits(text[1:])
	}
	if !begins(text, 'e') && !begins(text, 'E') {
		return text
	}
	text = text[1:]
	if begins(text, '+') || begins(text, '-') {
		text = text[1:]
	}
	return skipDigits(text)
}

func skipDigits(text []byte) []byte {
	n := 0
	for n < len(text) && '0' <= text[n] && text[n] <= '9' {
		n++
	}
	if n == 0 {
		return nil
	}
	return text[n:]
}
