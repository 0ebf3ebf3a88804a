package read

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
)

// spoolBytes is how much of a result waits in memory.
const spoolBytes = 1 << 20

var (
	errNoSpool = errors.New("cannot write a temporary file")
	errStopped = errors.New("the consumer has stopped")
)

// A Producer runs a read and passes its rows to emit. It calls restart ahead of each attempt.
type Producer func(restart func(), emit func(row []byte) error) error

// Stream gives yield the rows of one snapshot, in bounded memory. They wait in a
// temporary file, so the transaction has ended before the first is handed out: a slow
// consumer holds back no checkpoint, and a read that failed hands out nothing.
//
// If there is no room for that file, and unclaimed is set, the rows go to yield from
// inside the transaction instead.
func Stream(ctx context.Context, unclaimed bool, produce Producer, yield func(row []byte) bool) error {
	var s spool
	defer s.clear()
	emit := func(row []byte) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		if !yield(row) {
			return errStopped
		}
		return nil
	}
	err := produce(s.clear, s.add)
	switch {
	case err == nil:
		err = s.each(emit)
	case unclaimed && errors.Is(err, errNoSpool):
		err = produce(s.clear, emit)
	}
	if errors.Is(err, errStopped) {
		return nil
	}
	return err
}

// A spool is rows, each after its length: the older ones in a file.
type spool struct {
	file *os.File
	tail []byte
}

func (s *spool) add(row []byte) (err error) {
	s.tail = append(binary.AppendUvarint(s.tail, uint64(len(row))), row...)
	if len(s.tail) < spoolBytes {
		return nil
	}
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "claimcache-"); err != nil {
			return errors.Join(errNoSpool, err)
		}
		_ = os.Remove(s.file.Name()) // so that not even a kill leaves it; Windows waits for clear
	}
	if _, err := s.file.Write(s.tail); err != nil {
		return errors.Join(errNoSpool, err)
	}
	s.tail = s.tail[:0]
	return nil
}

func (s *spool) each(fn func(row []byte) error) error {
	var all io.Reader = bytes.NewReader(s.tail)
	if s.file != nil {
		all = io.MultiReader(io.NewSectionReader(s.file, 0, 1<<62), all)
	}
	r := bufio.NewReaderSize(all, 32<<10)
	for row := []byte(nil); ; {
		size, err := binary.ReadUvarint(r)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			row = slices.Grow(row[:0], int(size))[:size]
			_, err = io.ReadFull(r, row)
		}
		if err == nil {
			err = fn(row)
		}
		if err != nil {
			return err
		}
	}
}

func (s *spool) clear() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
	s.file, s.tail = nil, s.tail[:0]
}
