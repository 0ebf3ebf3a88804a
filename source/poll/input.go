package poll

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"errors"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
)

const (
	gzipMagic = "\x1f\x8b"
	// sampleBytes is how much of an input that is not JSON is looked at to say what it is.
	sampleBytes = 1024
)

// textOf returns the JSON text in r, unpacked and without a byte order mark.
func textOf(r io.Reader) (io.Reader, error) {
	raw := bufio.NewReader(r)
	magic, err := raw.Peek(len(gzipMagic))
	if err != nil && !jsonstream.Ended(err) {
		return nil, err
	}
	r = raw
	if string(magic) == gzipMagic {
		unpacked, err := gzip.NewReader(raw)
		if err != nil {
			return nil, explainGzip(err)
		}
		r = gzipReader{unpacked}
	}
	// Without a mark the bytes pass as they are, so that bad UTF-8 is refused and not replaced.
	text := bufio.NewReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	if first, _ := text.Peek(1); len(first) == 0 || first[0] == '{' || first[0] == '[' {
		return text, nil // the next read repeats any error
	}
	sample, _ := text.Peek(sampleBytes)
	if kind := looksLike(bytes.TrimSpace(sample)); kind != "" {
		return nil, jsonstream.Malformed("this looks like %s; only JSON and JSON Lines are read, plain or in gzip", kind)
	}
	return text, nil
}

// looksLike names the format of an input that is plainly not JSON, or returns "".
func looksLike(sample []byte) string {
	line, _, _ := bytes.Cut(sample, []byte("\n"))
	switch {
	case len(line) == 0 || line[0] == '{' || line[0] == '[':
		return ""
	case line[0] == '<':
		return "an HTML page or XML"
	case bytes.HasPrefix(line, []byte("PK\x03\x04")):
		return "a ZIP archive or a spreadsheet"
	case bytes.ContainsRune(sample, 0):
		return "binary data, or UTF-16 without a byte order mark"
	case !bytes.ContainsAny(line, "{[") && bytes.ContainsAny(line, ",;\t|"):
		return "CSV"
	}
	return ""
}

// A gzipReader reports damage to the compressed data as malformed input.
type gzipReader struct{ *gzip.Reader }

func (r gzipReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	return n, explainGzip(err)
}

func explainGzip(err error) error {
	_, corrupt := errors.AsType[flate.CorruptInputError](err)
	if corrupt || errors.Is(err, gzip.ErrHeader) || errors.Is(err, gzip.ErrChecksum) || errors.Is(err, io.ErrUnexpectedEOF) {
		return jsonstream.Malformed("the gzip data is damaged or cut off: %v", err)
	}
	return err
}
