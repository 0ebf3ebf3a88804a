package authority

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/base/spool"
	"github.com/claimcache/claimcache/internal/remote/wire"
)

const patchEnd = "]}"

// A response is the body of a pull. It is finished before it is sent, so that a slow client
// holds no snapshot open. A long one spills to a temporary file.
type response struct {
	body       spool.Spool
	buffer     []byte // what follows body
	operations int
	list       string // see [wire.PullResponse]
}

func (r *response) begin(cookie json.RawMessage, progress wire.Progress, ends []wire.End) error {
	if progress.LastMutationIDChanges == nil {
		progress.LastMutationIDChanges = map[string]int64{} // a stock client ignores a response with null
	}
	text, err := json.Marshal(wire.PullResponse{Cookie: cookie, Progress: progress, Ends: ends, List: r.list, Patch: []wire.Operation{}})
	r.buffer = bytes.TrimSuffix(text, []byte(patchEnd))
	return err
}

func (r *response) operation(op string) {
	r.operations++
	if r.operations > 1 {
		r.buffer = append(r.buffer, ',')
	}
	r.buffer = append(append(append(r.buffer, `{"op":"`...), op...), '"')
}

func (r *response) clear() {
	r.operation(wire.OpClear)
	r.buffer = append(r.buffer, '}')
}

func (r *response) put(name store.Name, value []byte) error { return r.change(name, value) }
func (r *response) delete(name store.Name, _ []byte) error  { return r.change(name, nil) }

// change adds a put, or a delete if value is nil.
func (r *response) change(name store.Name, value []byte) (err error) {
	if value == nil {
		r.operation(wire.OpDel)
	} else {
		r.operation(wire.OpPut)
	}
	r.buffer, err = jsontext.AppendQuote(append(r.buffer, `,"key":`...), wire.JoinKey(name.Split()))
	if err != nil {
		return err
	}
	if value != nil {
		r.buffer = append(append(r.buffer, `,"value":`...), wire.ToValue(rowjson.Restore(value))...)
	}
	_, err = r.body.Write(append(r.buffer, '}'))
	r.buffer = r.buffer[:0]
	return err
}

func (r *response) send(w http.ResponseWriter) {
	r.buffer = append(r.buffer, patchEnd...)
	w.Header().Set("Content-Type", jsonType)
	w.Header().Set("Content-Length", strconv.FormatInt(r.body.Size()+int64(len(r.buffer)), 10))
	_, _ = io.Copy(w, io.MultiReader(r.body.Reader(), bytes.NewReader(r.buffer))) // the client sees that it was cut off
}

func (r *response) discard() { r.body.Close() }
