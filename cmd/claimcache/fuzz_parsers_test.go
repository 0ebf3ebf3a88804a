package main

import (
	"bufio"
	"encoding/json"
	"net/textproto"
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzEqFlag checks that any string can be asked for: in quotes always, and bare unless it is JSON.
func FuzzEqFlag(f *testing.F) {
	f.Add("a.b", "x=y")
	f.Add("é", " 7")
	f.Fuzz(func(t *testing.T, field, value string) {
		if field == "" || strings.Contains(field, "=") || !utf8.ValidString(value) {
			return
		}
		quoted, _ := json.Marshal(value)
		s := selection{eq: []string{field + "=" + string(quoted)}}
		if !json.Valid([]byte(value)) {
			s.eq = append(s.eq, field+"="+value)
		}
		if err := s.parse(); err != nil || len(s.equals) != len(s.eq) {
			t.Fatalf("%q gave %v, %v", s.eq, s.equals, err)
		}
		for _, got := range s.equals {
			if got.field != field || got.value.Any() != value {
				t.Fatalf("%q gave %v", s.eq, s.equals)
			}
		}
	})
}

// FuzzHeaderFlag checks that what --header accepts is that one field to net/textproto too.
func FuzzHeaderFlag(f *testing.F) {
	for _, seed := range []string{"authorization: Bearer a:b ", "A: 1\r\nB: 2", "A : 1", "A:", "A: 1\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		name, value, found := strings.Cut(text, ":")
		if !found || !headerName.MatchString(name) || !headerValue.MatchString(value) {
			return
		}
		header, err := textproto.NewReader(bufio.NewReader(strings.NewReader(text + "\r\n\r\n"))).ReadMIMEHeader()
		if values := header.Values(name); err != nil || len(header) != 1 || len(values) != 1 || values[0] != strings.Trim(value, " \t") {
			t.Fatalf("%q was accepted, but is %q, %v", text, header, err)
		}
	})
}
