package powersync

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"iter"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/source"
)

const (
	streamPath          = "sync/stream"
	writeCheckpointPath = "write-checkpoint2.json"

	// lineBytes has room for the largest row, escaped, after a full batch of others.
	lineBytes = 3 * limit.RowBytes
)

// An interest is what a stream is asked to follow, and for whom.
type interest struct {
	client   string
	subs     []subscription
	defaults bool
}

func (i interest) equal(j interest) bool {
	return i.client == j.client && i.defaults == j.defaults && slices.Equal(i.subs, j.subs)
}

// A streamRequest is the body that opens a stream.
type streamRequest struct {
	Buckets    []bucketRequest `json:"buckets"`
	Checksums  bool            `json:"include_checksum"`
	Raw        bool            `json:"raw_data"`
	Client     string          `json:"client_id,omitempty"`
	Parameters jsontext.Value  `json:"parameters"`
	Streams    struct {
		Defaults      bool                  `json:"include_defaults"`
		Subscriptions []subscriptionRequest `json:"subscriptions"`
	} `json:"streams"`
}

type bucketRequest struct {
	Name  string `json:"name"`
	After uint64 `json:"after,string"`
}

type subscriptionRequest struct {
	Name       string         `json:"stream"`
	Parameters jsontext.Value `json:"parameters"`
	Priority   *int           `json:"override_priority"`
}

func newStreamRequest(i interest, parameters string, from map[string]position) streamRequest {
	request := streamRequest{Checksums: true, Raw: true, Client: i.client, Parameters: jsontext.Value(parameters)}
	request.Streams.Defaults = i.defaults
	request.Buckets, request.Streams.Subscriptions = []bucketRequest{}, []subscriptionRequest{} // the service refuses null
	for _, name := range slices.Sorted(maps.Keys(from)) {
		request.Buckets = append(request.Buckets, bucketRequest{name, from[name].After})
	}
	for _, sub := range i.subs {
		s := subscriptionRequest{Name: sub.Name, Parameters: jsontext.Value(sub.Parameters)}
		if sub.Priority != ownPriority {
			s.Priority = &sub.Priority
		}
		request.Streams.Subscriptions = append(request.Streams.Subscriptions, s)
	}
	return request
}

// A line of the stream has one of these, or none if it is of a newer kind.
type line struct {
	Checkpoint *checkpoint `json:"checkpoint"`
	Diff       *diff       `json:"checkpoint_diff"`
	Data       *data       `json:"data"`
	Partial    *struct {
		Priority int `json:"priority"`
	} `json:"partial_checkpoint_complete"`
	Complete  *struct{} `json:"checkpoint_complete"`
	ExpiresIn *float64  `json:"token_expires_in"` // seconds
}

// A checkpoint announces the state that the data after it leads to.
type checkpoint struct {
	Write   uint64   `json:"write_checkpoint,string"`
	Buckets []bucket `json:"buckets"`
	Streams []struct {
		Name   string `json:"name"`
		Errors []struct {
			Subscription jsontext.Value `json:"subscription"` // an index, or "default"
			Message      string         `json:"message"`
		} `json:"errors"`
	} `json:"streams"`
}

// A diff is a checkpoint, told by how it differs from the one before.
type diff struct {
	Write   uint64   `json:"write_checkpoint,string"`
	Updated []bucket `json:"updated_buckets"`
	Removed []string `json:"removed_buckets"`
}

type bucket struct {
	Name     string  `json:"bucket"`
	Checksum int64   `json:"checksum"` // 32 bits, signed or not
	Count    float64 `json:"count"`    // of its operations
	Priority *int    `json:"priority"`
	Reasons  []struct {
		Sub *int `json:"sub"` // an index into the request's subscriptions; nil for a default stream
	} `json:"subscriptions"`
}

func (b bucket) priority() int {
	if b.Priority == nil {
		return lowestPriority
	}
	return *b.Priority
}

type data struct {
	Bucket     string      `json:"bucket"`
	Operations []operation `json:"data"`
}

type operation struct {
	ID       uint64  `json:"op_id,string"`
	Kind     string  `json:"op"`
	Table    string  `json:"object_type"`
	Key      *string `json:"object_id"`
	Subkey   string  `json:"subkey"` // tells apart source rows that have one key
	Row      rowText `json:"data"`
	Checksum int64   `json:"checksum"`
}

// A rowText is a row, which is sent as JSON inside a string. It is nil if there is none.
type rowText []byte

// UnmarshalJSONFrom copies the row once, where decoding it as a string would take several copies.
func (t *rowText) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	value, err := d.ReadValue()
	switch {
	case err != nil || value.Kind() == 'n':
		return err
	case value.Kind() != '"':
		return source.ErrMalformed
	}
	*t = jsonstream.AppendUnquote(make([]byte, 0, len(value)), value)
	return nil
}

// lines yields the lines of a stream, and then the error that ended it, unless that was
// a clean end. quote makes text from the server fit for an error.
func lines(r io.Reader, quote func(string) string) iter.Seq2[*line, error] {
	return func(yield func(*line, error) bool) {
		scanner := bufio.NewScanner(r)
		scanner.Buffer(make([]byte, 32<<10), lineBytes)
		for scanner.Scan() {
			text := bytes.TrimSpace(scanner.Bytes())
			if len(text) == 0 {
				continue
			}
			var l line
			// JavaScript writes lone surrogates.
			if err := json.Unmarshal(text, &l, jsontext.AllowInvalidUTF8(true)); err != nil {
				if scanner.Err() != nil {
					break // which is why the line is cut off
				}
				yield(nil, jsonstream.Malformed("this is not a line of a PowerSync stream: %s", quote(string(text[:min(len(text), 32<<10)]))))
				return
			}
			if !yield(&l, nil) {
				return
			}
		}
		switch err := scanner.Err(); {
		case errors.Is(err, bufio.ErrTooLong):
			yield(nil, &limit.Error{Limit: "line size", Max: lineBytes, Unit: "bytes"})
		case err != nil:
			yield(nil, err)
		}
	}
}

func decodeWriteCheckpoint(r io.Reader) (uint64, error) {
	text, err := io.ReadAll(io.LimitReader(r, 32<<10))
	if err != nil {
		return 0, err
	}
	var answer struct {
		Data struct {
			Write uint64 `json:"write_checkpoint,string"`
		} `json:"data"`
	}
	if json.Unmarshal(text, &answer) != nil || answer.Data.Write == 0 {
		return 0, jsonstream.Malformed("the answer of %s has no write checkpoint", writeCheckpointPath)
	}
	return answer.Data.Write, nil
}
