package jsonstream

import (
	"io"

	"github.com/claimcache/claimcache/internal/base/limit"
)

// chunk is the most that one read takes, and the room for white space before a row.
const chunk = 64 << 10

// An input feeds the decoder. It counts lines, and stops feeding a value that has
// outgrown a row.
type input struct {
	r        io.Reader
	consumed func() int64 // the end of the decoder's last token or value
	read     int64
	lines    int
	err      error // kept, since the decoder drops an error that comes with bytes
}

func (in *input) Read(p []byte) (n int, err error) {
	if in.err == nil && in.read-in.consumed() > limit.RowBytes+chunk {
		in.err = limit.Row()
	}
	if in.err != nil {
		return 0, in.err
	}
	n, in.err = in.r.Read(p[:min(len(p), chunk)])
	in.read += int64(n)
	in.lines += newlines(p[:n])
	return n, in.err
}
