package campaign

import (
	"bytes"
	"testing"
)

// FuzzReplayPath checks that a path gives back its history, and that one which is cut, extended or misplaced is refused.
func FuzzReplayPath(f *testing.F) {
	f.Add("lease.expiry", []byte(`{"AfterMillis":100}`), uint(9), "AA")
	f.Add("a", []byte{}, uint(0), "-")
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
