package trailbase

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
)

// eventBytes leaves room for what is around the largest row.
const eventBytes = limit.RowBytes + 1<<10

var errLoss = errors.New("events were lost")

// An event is the data of one message.
type event struct {
	Insert, Update, Delete json.RawMessage
	Error                  json.RawMessage
	Seq                    *int64 `json:"seq"`
}

// readEvents yields each changed record, with a nil row if it is deleted. It returns why the
// stream can no longer be trusted. That includes a loss: once the server has reported one,
// it reports every later change as another.
func readEvents(body io.Reader, column string, yield func(record)) error {
	var next int64
	err := fetch.ReadEvents(body, eventBytes, func(message fetch.Event) error {
		var e event
		switch {
		case message.Data == "":
			return nil
		case json.Unmarshal([]byte(message.Data), &e) != nil:
			return jsonstream.Malformed("an event is not a JSON object with a whole number as its seq")
		case e.Error != nil:
			return fmt.Errorf("%w: the server sent an error", errLoss)
		case e.Seq == nil: // from a server that does not number its events
		case *e.Seq == next, *e.Seq == 1 && next == 0: // the opening comment takes a number
			next = *e.Seq + 1
		default:
			return fmt.Errorf("%w: number %d came in place of %d", errLoss, *e.Seq, max(next, 1))
		}
		r, err := recordOf([]byte(cmp.Or(string(e.Insert), string(e.Update), string(e.Delete))), column)
		if err != nil {
			return err
		}
		if e.Delete != nil {
			r.row = nil
		}
		yield(r)
		return nil
	})
	if errors.Is(err, bufio.ErrTooLong) {
		return limit.Row()
	}
	return err
}
