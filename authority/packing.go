package authority

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"io"
	"time"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/authority/internal/view"
)

// A cookie has its view's text, compressed. What does not fit is kept in the store, in parts that the
// text names. Such a cookie first has savedMark, and then a time by which all of them were saved.
const (
	// packedBytes keeps a cookie within 1,300 bytes, so that it fits in a URL.
	packedBytes = 800
	// compressible is the longest text that may well be packed into that.
	compressible = 16 << 10
	savedMark    = 0xff // no compressed text begins with it
	savedBytes   = 1 + 8
)

// A packing is a view as a cookie has it, and the parts that the store must have for it.
type packing struct {
	compressed []byte
	parts      store.Parts
}

func (j *cookieJar) pack(v *view.View) packing {
	if text, parts := v.Text(); len(text) <= compressible {
		if compressed := j.compress(text); len(compressed) <= packedBytes {
			return packing{compressed, parts}
		}
	}
	text, parts := v.Split()
	return packing{j.compress(text), parts}
}

func (p packing) bytes(saved time.Time) []byte {
	if len(p.parts) == 0 {
		return p.compressed
	}
	return append(binary.BigEndian.AppendUint64([]byte{savedMark}, uint64(saved.UnixNano())), p.compressed...)
}

func (j *cookieJar) compress(text []byte) []byte {
	w, ok := j.compressors.Get().(*flate.Writer)
	if !ok {
		w, _ = flate.NewWriter(nil, flate.DefaultCompression) // the level is valid
	}
	defer j.compressors.Put(w)
	var compressed bytes.Buffer
	w.Reset(&compressed)
	_, _ = w.Write(text) // a buffer takes everything
	_ = w.Close()
	return compressed.Bytes()
}

// saved returns when the cookie's parts were saved, if it has any.
func (c cookie) saved() (at time.Time, hasParts bool) {
	if len(c.packed) < savedBytes || c.packed[0] != savedMark {
		return time.Time{}, false
	}
	return time.Unix(0, int64(binary.BigEndian.Uint64(c.packed[1:]))), true
}

// unpack returns the cookie's view and the names of its parts, or [view.ErrLost].
func (c cookie) unpack(tx *store.Tx, atHand *view.View) (*view.View, []string, error) {
	compressed := c.packed
	if _, hasParts := c.saved(); hasParts {
		compressed = compressed[savedBytes:]
	}
	text, err := io.ReadAll(flate.NewReader(bytes.NewReader(compressed)))
	if err != nil {
		return nil, nil, view.ErrLost // format 1 left out a view that did not fit
	}
	v, parts, err := view.Parse(text, atHand, tx.LoadParts)
	if err == nil && v.DiffersFromFormat1() && viewTag(v) != c.View {
		return nil, nil, view.ErrLost
	}
	return v, parts, err
}

// viewTag names the rows that a view selects. Format 1 compared times as text and long numbers as floats, so a client
// with one of its cookies may hold other rows than that view has now. Such a view has a new name, and its client starts over.
func viewTag(v *view.View) tag {
	text, _ := v.Text()
	if v.DiffersFromFormat1() {
		text = append(text, "by instant"...)
	}
	return tagOf(text)
}
