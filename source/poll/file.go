package poll

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source"
)

// A File is a source that reads a JSON array, JSON Lines, or an array at a field, plain
// or in gzip.
//
// Replace the file by renaming a new one over it. JSON Lines whose writer has paused
// at the end of a line look whole.
type File struct {
	// Path names a regular file. A relative one depends on the working directory,
	// which must not change while the run is open.
	Path string
	// Key lists the fields that identify a row.
	Key []string
	// Every is the pause between passes. The default is 30 seconds.
	Every time.Duration
	// Array is the field that holds the rows, if the file is one object. See [URL.Array].
	Array string
	// AllowEmpty takes an empty file, or an Array that is null or missing, as no
	// rows. By default that is an error, since a half-written file looks the same.
	AllowEmpty bool
	// ErrorField is as [URL.ErrorField].
	ErrorField string
}

// Describe implements [source.Source].
func (f File) Describe() (source.Info, error) {
	if f.Path == "" {
		return source.Info{}, errors.New("poll: the File has no Path")
	}
	path, err := filepath.Abs(f.Path)
	if err != nil {
		return source.Info{}, fmt.Errorf("poll: %w", err)
	}
	info, err := describe(path, f.Key, f.Array, f.Every)
	info.Confirms = false // a file is an export, which may lag behind the app's API
	return info, err
}

// ServerOf implements [source.Selector].
func (File) ServerOf(identity string) string { return serverOf(identity) }

// Open implements [source.Source].
func (f File) Open(_ context.Context, env source.Env) (source.Conn, error) {
	return &fileConn{path: f.Path, layout: newLayout(f.Key, f.Array, f.ErrorField, f.AllowEmpty), clock: env.Clock}, nil
}

func excerpt(text string) string {
	const runes = 200
	short := fmt.Sprintf("%.*s", runes, text)
	if len(short) < len(text) {
		short += "…"
	}
	return fetch.Escape(strings.Join(strings.Fields(short), " "))
}

// mtimeResolution is above that of FAT, the coarsest in use.
const mtimeResolution = 3 * time.Second

// A fileConn's token is the hash of the file's content. A file can change twice
// under one size and mtime, so those spare it a reading only once the content has
// been hashed a whole mtimeResolution after they were first seen.
type fileConn struct {
	path   string
	layout layout
	clock  source.Clock

	seen   fs.FileInfo
	seenAt time.Time
	hash   []byte // the content's hash, set once a change can no longer leave size and mtime as seen
}

func (c *fileConn) Close() error { return nil }

func (c *fileConn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	info, err := os.Stat(c.path)
	switch {
	case err != nil:
		return source.Result{}, err
	case !info.Mode().IsRegular():
		// A second try at a pipe would take the rest of the data for all of it.
		return source.Result{}, source.Permanent(fmt.Errorf("%s is not a regular file; save the data in one", c.path))
	case !unchanged(c.seen, info):
		c.seen, c.seenAt, c.hash = info, c.clock.Now(), nil
	case req.Wait && c.hash != nil && bytes.Equal(c.hash, req.Token):
		return source.Result{Token: req.Token}, nil
	}
	settled := c.clock.Now().Sub(c.seenAt) >= mtimeResolution
	hash, err := c.pass(ctx, req.Token, w)
	if err != nil {
		return source.Result{}, fmt.Errorf("%s: %w", c.path, err)
	}
	if settled {
		c.hash = hash
	}
	return source.Result{Token: hash}, nil
}

// pass writes the file's rows unless its hash is stored, and returns that hash.
func (c *fileConn) pass(ctx context.Context, stored []byte, w source.Writer) ([]byte, error) {
	if stored != nil {
		hash, err := c.scan(ctx, func(r io.Reader) error {
			_, err := io.Copy(io.Discard, r)
			return err
		})
		if err != nil || bytes.Equal(hash, stored) {
			return hash, err
		}
	}
	if err := w.Replace(ctx); err != nil {
		return nil, err
	}
	return c.scan(ctx, func(r io.Reader) error {
		_, err := c.layout.read(r, func(key string, row json.RawMessage) error {
			return w.Write(ctx, source.Change{Op: source.Put, Key: key, Value: row})
		})
		return err
	})
}

// scan hands the file to read, and returns the hash of what that took.
func (c *fileConn) scan(ctx context.Context, read func(io.Reader) error) ([]byte, error) {
	file, err := os.Open(c.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	before, err := file.Stat()
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}

	hash := sha256.New()
	err = read(bufio.NewReaderSize(io.TeeReader(file, hash), 64<<10))
	if after, statErr := file.Stat(); statErr == nil && !unchanged(before, after) {
		err = errors.New("the file changed while it was being read")
	}
	return hash.Sum(nil), cmp.Or(ctx.Err(), err)
}

func unchanged(a, b fs.FileInfo) bool {
	return a != nil && os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}
