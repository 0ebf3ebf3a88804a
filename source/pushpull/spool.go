package pushpull

import (
	"bufio"
	"bytes"
	"encoding/gob"
	"io"
	"os"

	"github.com/claimcache/claimcache/internal/remote/wire"
)

// spoolBytes is how much of a spool is kept in memory.
const spoolBytes = 1 << 20

// A spool holds operations that cannot be applied yet. The zero value is empty.
type spool struct {
	encoder *gob.Encoder
	count   int
	file    *os.File     // has the start, once there is too much for memory
	tail    bytes.Buffer // has the rest
}

func (s *spool) add(op *wire.Operation) (err error) {
	if s.encoder == nil {
		s.encoder = gob.NewEncoder(&s.tail)
	}
	s.count++
	if err := s.encoder.Encode(op); err != nil || s.tail.Len() < spoolBytes {
		return err
	}
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "claimcache-patch-"); err != nil {
			return err
		}
		_ = os.Remove(s.file.Name()) // where an open file can go, a crash then leaves no rows behind
	}
	_, err = s.tail.WriteTo(s.file)
	return err
}

func (s *spool) replay(each sink) error {
	if s.count == 0 {
		return nil
	}
	var all io.Reader = &s.tail
	if s.file != nil {
		if _, err := s.file.Seek(0, io.SeekStart); err != nil {
			return err
		}
		all = io.MultiReader(s.file, all)
	}
	decoder := gob.NewDecoder(bufio.NewReader(all))
	for range s.count {
		var op wire.Operation
		if err := decoder.Decode(&op); err != nil {
			return err
		}
		if err := each(&op); err != nil {
			return err
		}
	}
	return nil
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}
