package poll

import (
	"bytes"
	"compress/flate"
	"encoding/json"
	"io"
	"time"
)

// A token is what one pass leaves for the next, or what a checkpoint leaves for the same pass.
type token struct {
	// Settings is a hash of the settings that the rest depends on.
	Settings string `json:"settings"`
	// Array says that the rows came in an array.
	Array bool `json:"array,omitempty"`
	// Seen is what the last look saw.
	Seen sighting `json:"seen,omitzero"`
	// Exact says that the copy has the rows of that look and no others.
	Exact bool `json:"exact,omitempty"`
	// Pages holds the first pages of that look which have a validator, as compressed JSON.
	Pages []byte `json:"pages,omitempty"`
	// Format 1 has the validator of a list of one page here, and nothing else about the page.
	validator
	bookmark

	// Progress is set in a checkpoint, and only there.
	Progress *progress `json:"progress,omitempty"`
}

// A bookmark is where incremental passes stand.
type bookmark struct {
	// Since is the value to ask from, and Whole when the last whole pass began.
	Since string    `json:"since,omitempty"`
	Whole time.Time `json:"whole,omitzero"`
	Peak  peak      `json:"peak,omitzero"`
	// Doubts counts the passes in a row that found the list moving, and so left Since as it
	// was. Pending is the value to which the first of them would have moved it.
	Doubts  int    `json:"doubts,omitempty"`
	Pending string `json:"pending,omitempty"`
}

// A token is stored again by every pass, so it holds only so many pages, in so many bytes. A
// connection remembers the rest for as long as it is open.
const (
	storedPages     = 1000
	storedPageBytes = 64 << 10
)

// packPages compresses as many of the first pages as a token has room for.
func packPages(pages []page) []byte {
	for n := min(len(pages), storedPages); n > 0; n = n * 3 / 4 {
		var packed bytes.Buffer
		w, _ := flate.NewWriter(&packed, flate.DefaultCompression) // the level is valid, and a buffer takes any write
		_, _ = w.Write(marshal(pages[:n]))
		_ = w.Close()
		if packed.Len() <= storedPageBytes {
			return packed.Bytes()
		}
	}
	return nil
}

// pages returns the pages that t holds. Without them a pass only costs more.
func (t token) pages() []page {
	if t.validator != (validator{}) {
		return []page{{At: hashOf(""), validator: t.validator, MayBeFull: true}}
	}
	var pages []page
	text, err := io.ReadAll(flate.NewReader(bytes.NewReader(t.Pages)))
	if err != nil || json.Unmarshal(text, &pages) != nil {
		return nil
	}
	return pages
}
