package powersync_test

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/claimcache/claimcache/source/powersync"
)

func TestRecording(t *testing.T) {
	text, err := os.ReadFile("testdata/live.json")
	check(t, err)
	var recording struct {
		Events []struct {
			Request *request
			Line    json.RawMessage
		}
	}
	check(t, json.Unmarshal(text, &recording))

	// What the recorded SQL leaves for the user u1, at each checkpoint that changes that.
	const (
		list = `lists/{"id":"l1","name":"one"} `
		a    = `todos/{"id":"a","owner":"u1","n":9007199254740993,"done":0,"meta":"{\"x\": 1}"} `
		c    = ` todos/{"id":"c","owner":"u1","n":1,"done":0,"meta":null}`
		d    = ` todos/{"id":"d","owner":"u1","n":9007199254740993,"done":0,"meta":null}`
	)
	b := func(n int) string { return fmt.Sprintf(`todos/{"id":"b","owner":"u1","n":%d,"done":1,"meta":null}`, n) }
	states := map[string]string{
		"5": list + a + b(1), "7": list + a + b(2) + c, "8": list + a + b(3) + c, "9": list + a + b(3),
		"11": list + b(3), "12": b(3), "13": b(3) + d, "14": b(5) + d, "15": b(6) + d,
	}

	r, stream := started(t, powersync.Service{})
	for _, event := range recording.Events[1:] {
		if event.Request != nil {
			check(t, r.run.Close())
			r.start()
			// The recorded client also names the bucket that has left.
			stream = r.stream(map[string]int{event.Request.Buckets[0].Name: event.Request.Buckets[0].After})
			if stream.Raw != event.Request.Raw || stream.Checksums != event.Request.Checksums {
				t.Errorf("the request is %+v, and the recorded one %+v", stream.request, event.Request)
			}
		}
		if event.Line == nil {
			continue
		}
		stream.send(string(event.Line))
		var line struct {
			Complete struct {
				Op string `json:"last_op_id"`
			} `json:"checkpoint_complete"`
		}
		check(t, json.Unmarshal(event.Line, &line))
		if want, changes := states[line.Complete.Op]; changes {
			r.shows(want)
			delete(states, line.Complete.Op)
		}
	}
	check(t, r.run.WaitSynced(r.ctx))
	if len(states) > 0 || len(r.calls) > 0 || len(r.failures) > 0 {
		t.Errorf("%d states were not reached, with %d more requests and %d failures", len(states), len(r.calls), len(r.failures))
	}
}
