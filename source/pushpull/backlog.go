package pushpull

import (
	"encoding/gob"

	"github.com/claimcache/claimcache/internal/base/spool"
	"github.com/claimcache/claimcache/internal/remote/wire"
)

// A backlog holds operations that cannot be applied yet. The zero value is empty.
type backlog struct {
	stored  spool.Spool
	encoder *gob.Encoder
	count   int
}

func (b *backlog) add(op *wire.Operation) error {
	if b.encoder == nil {
		b.encoder = gob.NewEncoder(&b.stored)
	}
	b.count++
	return b.encoder.Encode(op)
}

func (b *backlog) replay(each sink) error {
	if b.count == 0 {
		return nil
	}
	decoder := gob.NewDecoder(b.stored.Reader())
	for range b.count {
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

func (b *backlog) close() { b.stored.Close() }
