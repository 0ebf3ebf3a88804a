// Package spool holds bytes that may not fit in memory until they are read back.
//
// What outgrows a buffer goes to a temporary file. The file is encrypted with a key that
// lives only in memory, so no row can be read from the disk, even after a crash.
package spool

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
)

// bufferBytes is how much of a spool is kept in memory.
const bufferBytes = 1 << 20

// ErrNoFile says that a spool has outgrown its buffer and cannot write its file.
var ErrNoFile = errors.New("cannot write a temporary file")

// A Spool is written from start to end, and can be read at any offset. The zero value is
// empty. It is for one goroutine, and must be closed.
type Spool struct {
	// Spare, if not empty, is the directory for its file where the system has none for temporary files.
	Spare string

	file    *os.File // has the start, once there is too much for the buffer
	key     cipher.Block
	spilled int64  // the length of file
	tail    []byte // has the rest
	err     error  // why the spool is unusable
}

// Write implements [io.Writer]. After one failure, every write and read fails.
func (s *Spool) Write(p []byte) (int, error) {
	written := 0
	for s.err == nil && written < len(p) {
		if len(s.tail) == bufferBytes {
			if err := s.spill(); err != nil {
				s.err = fmt.Errorf("%w: %w", ErrNoFile, err)
			}
			continue
		}
		n := min(len(p)-written, bufferBytes-len(s.tail))
		s.tail = append(s.tail, p[written:written+n]...)
		written += n
	}
	return written, s.err
}

func (s *Spool) spill() error {
	if s.file == nil {
		if err := s.create(); err != nil {
			return err
		}
	}
	s.crypt(s.tail, s.spilled)
	n, err := s.file.Write(s.tail)
	s.spilled += int64(n)
	s.tail = s.tail[:0]
	return err
}

func (s *Spool) create() error {
	secret := make([]byte, 32)
	_, _ = rand.Read(secret) // it never fails
	key, err := aes.NewCipher(secret)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp("", "claimcache-")
	if err != nil && s.Spare != "" { // as in a container whose root is read-only
		file, err = os.CreateTemp(s.Spare, "spool-")
	}
	if err != nil {
		return err
	}
	// Removing it now means that not even a kill leaves it behind. Windows refuses until Close.
	_ = os.Remove(file.Name())
	s.file, s.key = file, key
	return nil
}

// crypt encrypts or decrypts the bytes that are at offset in the file. The counter is the
// block's number, which is safe because each key has one file and each offset is written once.
func (s *Spool) crypt(p []byte, offset int64) {
	var counter, skipped [aes.BlockSize]byte
	binary.BigEndian.PutUint64(counter[8:], uint64(offset/aes.BlockSize))
	stream := cipher.NewCTR(s.key, counter[:])
	stream.XORKeyStream(skipped[:], skipped[:offset%aes.BlockSize])
	stream.XORKeyStream(p, p)
}

// Size returns how many bytes have been written.
func (s *Spool) Size() int64 { return s.spilled + int64(len(s.tail)) }

// Reader returns a reader of all that has been written so far.
func (s *Spool) Reader() io.Reader { return io.NewSectionReader(s, 0, s.Size()) }

// ReadAt implements [io.ReaderAt].
func (s *Spool) ReadAt(p []byte, offset int64) (n int, err error) {
	if s.err != nil {
		return 0, s.err
	}
	if offset < s.spilled {
		n, err = s.file.ReadAt(p[:min(int64(len(p)), s.spilled-offset)], offset)
		if err != nil {
			return 0, err
		}
		s.crypt(p[:n], offset)
	}
	if start := offset + int64(n) - s.spilled; start >= 0 && start < int64(len(s.tail)) {
		n += copy(p[n:], s.tail[start:])
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// Close drops what was written, and leaves the spool empty.
func (s *Spool) Close() {
	if s.file != nil {
		_ = s.file.Close() // nothing is lost with it
		_ = os.Remove(s.file.Name())
	}
	*s = Spool{Spare: s.Spare}
}
