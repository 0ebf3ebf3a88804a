package spool

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

func tempDir(t *testing.T, dir string) {
	t.Setenv("TMPDIR", dir)
	t.Setenv("TMP", dir)
}

func TestAnyRangeReadsBackAsItWasWritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := make([]byte, 3*bufferBytes+77)
	_, _ = rand.NewChaCha8([32]byte{}).Read(text)
	for _, size := range []int{0, 1, bufferBytes, bufferBytes + 1, len(text)} {
		var s Spool
		for rest := text[:size]; len(rest) > 0; {
			n, err := s.Write(rest[:min(len(rest), random.IntN(2*bufferBytes))])
			if err != nil {
				t.Fatal(err)
			}
			rest = rest[n:]
		}
		if all, err := io.ReadAll(s.Reader()); err != nil || !bytes.Equal(all, text[:size]) {
			t.Fatalf("of %d bytes, %d came back, or others: %v", size, len(all), err)
		}
		for range 200 { // near the edges of the file, the buffer and the cipher's blocks
			offset := max(random.IntN(4)*bufferBytes+random.IntN(200)-100, 0)
			got := make([]byte, 1+random.IntN(150))
			want := text[min(offset, size):min(offset+len(got), size)]
			n, err := s.ReadAt(got, int64(offset))
			if !bytes.Equal(got[:n], want) || errors.Is(err, io.EOF) != (n < len(got)) {
				t.Fatalf("%d bytes at %d of %d: got %x, %v; want %x", len(got), offset, size, got[:n], err, want)
			}
		}
		s.Close()
	}
}

func TestTheFileShowsNothingAndIsNotLeftBehind(t *testing.T) {
	dir := t.TempDir()
	tempDir(t, dir)
	starts := map[string]bool{}
	var s Spool
	for range 2 {
		if _, err := s.Write(bytes.Repeat([]byte("a private row..."), 3*bufferBytes/16)); err != nil {
			t.Fatal(err)
		}
		stored, err := io.ReadAll(io.NewSectionReader(s.file, 0, s.Size()))
		if err != nil || len(stored) != 2*bufferBytes || bytes.Contains(stored, []byte("private")) {
			t.Fatalf("the file has %d bytes, from %.40q: %v", len(stored), stored, err)
		}
		starts[string(stored[:16])], starts[string(stored[bufferBytes:][:16])] = true, true
		s.Close()
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 || len(starts) != 4 {
		t.Errorf("%v is left, and four equal blocks were stored in %d ways", left, len(starts))
	}
}

func TestOnlyALongSpoolNeedsAFile(t *testing.T) {
	tempDir(t, filepath.Join(t.TempDir(), "missing"))
	var s Spool
	defer s.Close()
	if _, err := s.Write(make([]byte, bufferBytes)); err != nil {
		t.Fatal(err)
	}
	_, writeErr := s.Write([]byte{1})
	_, readErr := io.ReadAll(s.Reader())
	if !errors.Is(writeErr, ErrNoFile) || !errors.Is(readErr, ErrNoFile) {
		t.Errorf("got %v, then %v", writeErr, readErr)
	}
}
