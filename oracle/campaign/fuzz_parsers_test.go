package campaign

import (
	"bytes"
	"testing"
)

// FuzzReplayPath checks that a path gives back its history, and that one which is cut, extended or misplaced is refused.
func FuzzReplayPath(f *testing.F) {
	f.Add("lease.expiry", []byte(`{"AfterMillis":100}`), uint(9), "AA")
	f.Add("a", []byte{}, uint(0), "-")
	f.Add("0", []byte("\xe7ŗ\xab\xefث\xfa\xc0\xf2\x00[\x1d\xfa\xec\xc5Q\xf4=\xd4\x00\xf2\xc7r\xaaZ\xf1CE\x14\n\x14p\x99\xa8\xa6\x13\x0e\x81\xb5D\xba\x91\x9f\xd6\xe6b>\x9c\x16\xec\xb2\xd0\xefN\xa7"), uint(0), "000 \x9c\x98-") // which does not compress
	f.Fuzz(func(t *testing.T, property string, history []byte, cut uint, extra string) {
		if !validName.MatchString(property) || len(history) >= maxHistoryBytes {
			return
		}
		path := encodePath(property, history)
		if got, err := decodePath(property, path); err != nil || !bytes.Equal(got, history) {
			t.Fatalf("%q came back as %q, %v", history, got, err)
		}
		if _, err := decodePath(property+"x", path); err == nil {
			t.Fatal("another property took the path")
		}
		if _, err := decodePath(property, path[:cut%uint(len(path))]); err == nil {
			t.Fatalf("the first %d bytes of %s were taken", cut%uint(len(path)), path)
		}
		// Base 64 passes over line breaks, as when a terminal has wrapped the command.
		if _, err := decodePath(property, path+extra); (err == nil) != (len(bytes.Trim([]byte(extra), "\r\n")) == 0) {
			t.Fatalf("%s followed by %q: %v", path, extra, err)
		}
	})
}
