package rxdb

import (
	"encoding/json"
	"io"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
)

// A checkpoint is a place in the order of last write time and then key.
type checkpoint struct {
	ID  string  `json:"id"`
	LWT float64 `json:"lwt"` // milliseconds, with a fraction; the documents of one write share it
}

func parseCheckpoint(text []byte) (checkpoint, error) {
	var c struct {
		ID  *string
		LWT *float64
	}
	if err := json.Unmarshal(text, &c); err != nil || c.ID == nil || c.LWT == nil {
		return checkpoint{}, jsonstream.Malformed("a checkpoint needs a string id and a number lwt")
	}
	if len(*c.ID) > limit.KeyBytes {
		return checkpoint{}, limit.Key()
	}
	return checkpoint{*c.ID, *c.LWT}, nil
}

// token also holds the time of the newest event, if that is later. Nothing resumes from that
// time: it only tells a step that wrote events from the step before.
func (c checkpoint) token(streamed float64) []byte {
	if streamed <= c.LWT {
		streamed = 0
	}
	token, _ := json.Marshal(struct { // it came from JSON
		checkpoint
		Streamed float64 `json:"streamed,omitzero"`
	}{c, streamed})
	return token
}

// readPage reads the answer to a pull, or an event of the stream.
func readPage(r io.Reader, keyField string, each func(document) error) (end checkpoint, err error) {
	in := jsonstream.New(r)
	var hasDocuments, hasCheckpoint bool
	err = in.Object(func(name string) error {
		switch name {
		case "documents":
			hasDocuments = true
			return readDocuments(in, keyField, each)
		case "checkpoint":
			hasCheckpoint = true
			text, err := in.Value()
			if err == nil {
				end, err = parseCheckpoint(text)
			}
			return err
		}
		return in.Skip()
	})
	if err != nil {
		return end, err
	}
	if !hasDocuments || !hasCheckpoint {
		return end, jsonstream.Malformed("a page needs documents and a checkpoint")
	}
	return end, in.End()
}
