package rxdb

import (
	"encoding/json"
	"io"
	"time"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/remote/fetch"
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

// A token is a checkpoint with what is known of the time around it.
type token struct {
	checkpoint
	// Streamed is the time of the newest event, if that is later. Nothing resumes from it: it only
	// tells a step that wrote events from the step before.
	Streamed float64 `json:"streamed,omitzero"`
	// Whole is when the last pull of the whole collection ended, by this machine's clock. It is
	// zero during such a pull, and in a token of the first release.
	Whole time.Time `json:"whole,omitzero"`
	// Read is the server's clock when the copy last had every change.
	Read reading `json:"read,omitzero"`
	// Behind is where pulls begin since an event has shown that the server's clock is behind the
	// checkpoint, and until a write has passed that.
	Behind *checkpoint `json:"behind,omitempty"`
}

func parseToken(text []byte) (t token, err error) {
	if _, err := parseCheckpoint(text); err != nil || json.Unmarshal(text, &t) != nil {
		return token{}, fetch.ErrToken
	}
	return t, nil
}

func (t token) encode() []byte {
	if t.Streamed <= t.LWT {
		t.Streamed = 0
	}
	text, _ := json.Marshal(t) // it came from JSON
	return text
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
