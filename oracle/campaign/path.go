package campaign

import (
	"bytes"
	"compress/zlib"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
)

const maxHistoryBytes = 1 << 20

// encodePath packs a history's JSON into one shell word. The property goes in front and zlib adds
// a checksum, so a path that was cut short or belongs to another property is refused. It is not given
// as a dictionary, which compress/flate writes out with any data that it cannot compress.
func encodePath(property string, history []byte) string {
	var packed bytes.Buffer
	// The level is valid and a buffer accepts every write, so nothing here fails.
	w, _ := zlib.NewWriterLevel(&packed, zlib.BestCompression)
	_, _ = w.Write(append([]byte(property+"\n"), history...))
	_ = w.Close()
	return base64.RawURLEncoding.EncodeToString(packed.Bytes())
}

func decodePath(property, path string) ([]byte, error) {
	packed, err := base64.RawURLEncoding.DecodeString(path)
	if err != nil {
		return nil, err
	}
	rest := bytes.NewReader(packed)
	r, err := zlib.NewReader(rest)
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(r, int64(len(property))+1+maxHistoryBytes))
	history, ours := bytes.CutPrefix(text, []byte(property+"\n"))
	switch {
	case err != nil:
		return nil, err
	case rest.Len() > 0:
		return nil, errors.New("it is too long")
	case !ours:
		return nil, errors.New("it belongs to another property")
	}
	return history, nil
}

// marshal refuses a history that a replay would not get back exactly. It is asked about every
// history, so this shows on the day the property is written and not on the day it first fails.
func marshal[H any](history H) ([]byte, error) {
	text, err := json.Marshal(history)
	if err != nil {
		return nil, fmt.Errorf("a history must be plain data: %w", err)
	}
	if len(text) >= maxHistoryBytes {
		return nil, fmt.Errorf("a history of %d bytes is too long to replay; the limit is %d", len(text), maxHistoryBytes)
	}
	if back, err := unmarshal[H](text); err != nil || !reflect.DeepEqual(back, history) {
		return nil, fmt.Errorf("history %+v does not survive JSON (%s), so it could not be replayed; "+
			"use exported fields of concrete types, and omitzero in place of omitempty", history, text)
	}
	return text, nil
}

func unmarshal[H any](text []byte) (history H, err error) {
	dec := json.NewDecoder(bytes.NewReader(text))
	dec.DisallowUnknownFields()
	err = dec.Decode(&history)
	return history, err
}
