package powersync_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/powersync"
)

// A released source stores what format 1 did for the bucket "0" with one row: the bucket holds it
// under its own name, and its version has the long form.
type released struct {
	source.Source
	source.Conn
	sum int64
}

func (r released) Open(context.Context, source.Env) (source.Conn, error) { return r, nil }
func (released) Close() error                                            { return nil }

func (r released) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	if req.Token != nil {
		<-ctx.Done()
		return source.Result{}, ctx.Err()
	}
	row := source.Change{Table: "todos", Key: "1", Value: []byte(`{"v":"old"}`), Holders: []string{"0"},
		Meta: []byte("\x00\xa5\xc6\x88\xa1\xc8\x9c\xa7\xf9\xcb\x01\x05\x00")}
	return source.Result{Token: fmt.Appendf(nil, `{"format":1,"buckets":{"0":{"after":5,"sum":%d}}}`, uint32(r.sum))}, w.Write(ctx, row)
}

// The old bucket's name is the alias that a new one would get first.
func TestABucketOfFormat1KeepsItsRowsApartFromNewOnes(t *testing.T) {
	t.Parallel()
	r := newRig(t, powersync.Service{})
	old := newBucket("0", put(5, "todos/1", "old"))
	old.sent = 1
	run, err := r.db.Sync(r.ctx, "app", released{Source: r.src, sum: int64(checksum(old.ops))})
	check(t, err)
	check(t, run.WaitReady(r.ctx))
	check(t, run.Close())

	r.start()
	c := r.stream(map[string]int{"0": 5})
	r.shows("todos/old")
	c.whole(old, newBucket("new", put(3, "todos/1", "older"), put(6, "todos/2", "second")))
	r.shows("todos/old todos/second")
	c.send(leave("0"), complete)
	r.shows("todos/older todos/second")
	c.update(newBucket("next", put(7, "todos/3", "third")))
	r.shows("todos/older todos/second todos/third")
	c.send(leave("new"), complete)
	r.shows("todos/third")
}

// A meter counts what a first load asks of the engine.
type meter struct {
	source.Writer
	rows, lookups, extraBytes int
}

func (m *meter) Write(_ context.Context, c source.Change) error {
	m.rows++
	m.extraBytes += len(c.Meta) + len(strings.Join(c.Holders, ""))
	return nil
}

func (m *meter) Lookup(context.Context, string, string) (source.Row, bool, error) {
	m.lookups++
	return source.Row{}, false, nil
}

func (*meter) Checkpoint(context.Context, []byte) error { return nil }

func TestAFirstLoadStoresLittleBesideItsRowsAndLooksFewUp(t *testing.T) {
	t.Parallel()
	const rows = 5000
	r, b := newRig(t, powersync.Service{}), newBucket(`1#by_user|0["0b9d6c1e-5f0a-4c57-9d53-0d1b1f6a7e42"]`)
	for id := range rows {
		b.add(put(id+1, "todos/"+strconv.Itoa(id)+"/source-row", "v"))
	}
	conn, err := r.src.Open(r.ctx, source.Env{Client: http.DefaultClient, Clock: clock.NewMock(), Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	defer conn.Close()
	var m meter
	pulled := r.background(func(ctx context.Context) error {
		_, err := conn.Pull(ctx, source.Request{}, &m)
		return err
	})
	head := object{"bucket": b.name, "checksum": checksum(b.ops), "count": rows}
	r.stream(nil).send(encode("checkpoint", object{"buckets": []object{head}}), b.data(), complete)
	check(t, receive(t, pulled))
	if m.rows != rows || m.lookups > rows/200 || m.extraBytes > 11*rows {
		t.Errorf("%d rows took %d lookups, and %d bytes of holders and metadata", m.rows, m.lookups, m.extraBytes)
	}
}
