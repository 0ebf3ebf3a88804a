package cache_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// A bin is the row of the outbox's tests.
type bin struct {
	ID string `json:"id"`
	N  int    `json:"n"`
}

func (b bin) String() string { return fmt.Sprintf("%s=%d", b.ID, b.N) }

func (b bin) put() source.Change {
	return enginetest.Put(b.ID, fmt.Sprintf(`{"id":%q,"n":%d}`, b.ID, b.N))
}

func binsText(bins []bin) string { return strings.Trim(fmt.Sprint(bins), "[]") }

func insertBin(id string, n int) mutate.Call { return mutate.Insert("", id, bin{id, n}) }
func setBin(id string, n int) mutate.Call    { return mutate.Update("", id, map[string]int{"n": n}) }

// addToBin is not idempotent, so applying it twice shows.
var addToBin = mutate.Define("add", func(ctx context.Context, tx mutate.Tx, args bin) error {
	var row bin
	if err := tx.Get(ctx, "", args.ID, &row); err != nil {
		return err
	}
	return tx.Patch(ctx, "", args.ID, map[string]int{"n": row.N + args.N})
})

const errOutOfStock = mutate.Code("out of stock")

var errDepotDown = errors.New("the depot is down")

// A depot is a server of bins. It applies each mutation once, and refuses to leave a bin
// below zero. Its gates stand before and after the work of each request.
type depot struct {
	push, reply, pull, answer enginetest.Gate
	stream                    enginetest.Server

	mu       sync.Mutex
	bins     map[string]int
	last     map[string]int64 // by client
	refusals map[string][]source.Refusal
	receipts map[string]uint64 // by key
	batches  [][]source.Mutation
	attempts []source.Mutation
	lost     map[string]bool // clients that it has forgotten
	reloads  int
	mostArgs int // bytes in one push, unless 0
}

func (d *depot) locked(fn func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	fn()
}

// set is another client's write.
func (d *depot) set(bins ...bin) {
	d.locked(func() {
		for _, b := range bins {
			d.bins[b.ID] = b.N
			d.stream.Commit(b.put())
		}
	})
}

func (d *depot) rows() (bins []bin) {
	for _, id := range slices.Sorted(maps.Keys(d.bins)) {
		bins = append(bins, bin{id, d.bins[id]})
	}
	return bins
}

func (d *depot) tried() (attempts []source.Mutation) {
	d.locked(func() { attempts = slices.Clone(d.attempts) })
	return attempts
}

func (d *depot) apply(m source.Mutation) (txid uint64, err error) {
	var args struct {
		bin
		Key   string
		Value bin
	}
	if err := json.Unmarshal(m.Args, &args); err != nil {
		return 0, err
	}
	row := bin{args.Key, args.Value.N}
	switch m.Name {
	case "delete":
		delete(d.bins, args.Key)
		return d.stream.Commit(enginetest.Delete(args.Key)), nil
	case "add":
		row = bin{args.ID, d.bins[args.ID] + args.N}
	}
	if row.N < 0 {
		return 0, errOutOfStock
	}
	d.bins[row.ID] = row.N
	return d.stream.Commit(row.put()), nil
}

func (d *depot) request(ctx context.Context, batch []source.Mutation, work func() error) (err error) {
	d.locked(func() { d.attempts = append(d.attempts, batch...) })
	if err := d.push.Pass(ctx); err != nil {
		return err
	}
	d.locked(func() { d.batches, err = append(d.batches, batch), work() })
	if err != nil {
		return err
	}
	return d.reply.Pass(ctx)
}

// api is the depot as an app's own API, which honours keys.
func (d *depot) api(receipt func(m source.Mutation, txid uint64) source.Receipt) cache.Option {
	return cache.Send(func(ctx context.Context, m source.Mutation) (source.Receipt, error) {
		var txid uint64
		err := d.request(ctx, []source.Mutation{m}, func() (err error) {
			if txid = d.receipts[m.Key]; txid == 0 {
				txid, err = d.apply(m)
				d.receipts[m.Key] = txid
			}
			return source.Permanent(err)
		})
		return receipt(m, txid), err
	})
}

func noReceipt(source.Mutation, uint64) source.Receipt { return source.Receipt{} }

func txidReceipt(_ source.Mutation, txid uint64) source.Receipt {
	return source.Receipt{Transaction: txid}
}

// matchReceipt knows the change of an insert or an update by its key and value.
func matchReceipt(m source.Mutation, _ uint64) source.Receipt {
	var args struct {
		Key   string
		Value bin
	}
	_ = json.Unmarshal(m.Args, &args) // the depot has decoded them too
	return source.Receipt{Match: func(c source.Change) bool {
		var row bin
		return json.Unmarshal(c.Value, &row) == nil && row == bin{args.Key, args.Value.N}
	}}
}

// streamed is the depot as a source with a stream of transactions.
func (d *depot) streamed(info source.Info) source.Source {
	return enginetest.Source{
		Server: &d.stream, Info: info,
		Before: func(ctx context.Context, _ enginetest.Call) error { return d.pull.Pass(ctx) },
		After:  func(ctx context.Context, _ enginetest.Call) error { return d.answer.Pass(ctx) },
	}
}

// pusher is the depot as a source that lists every row when asked, and takes pushes.
func (d *depot) pusher(batch int) enginetest.Source {
	return enginetest.Source{
		Info:   source.Info{Identity: "depot", Every: 1000 * time.Hour, PushBatch: batch},
		Answer: d.list, Push: d.take,
	}
}

// groupPusher is the same with a protocol that knows groups of clients, and reports on them all.
func (d *depot) groupPusher(batch int) enginetest.Source {
	src := d.pusher(batch)
	src.Info.Groups = true
	src.Answer = func(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
		return d.listFor(ctx, req, w, func() (result source.Result) {
			result.Clients = maps.Clone(d.last)
			for client := range d.refusals {
				for _, refusal := range d.refusals[client] {
					refusal.Client = client
					result.Refused = append(result.Refused, refusal)
				}
			}
			return result
		})
	}
	return src
}

func (d *depot) list(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	return d.listFor(ctx, req, w, func() source.Result {
		return source.Result{Applied: d.last[req.Client], Refused: slices.Clone(d.refusals[req.Client])}
	})
}

func (d *depot) listFor(ctx context.Context, req source.Request, w source.Writer, progress func() source.Result) (result source.Result, err error) {
	if err := d.pull.Pass(ctx); err != nil {
		return result, err
	}
	var bins []bin
	d.locked(func() {
		bins = d.rows()
		result = progress()
		result.Token = []byte("token")
		if req.Token == nil {
			d.reloads++
		}
		if d.lost[req.Client] {
			err = source.ErrForgotten
		}
	})
	if err == nil {
		err = w.Replace(ctx)
	}
	for _, b := range bins {
		err = errors.Join(err, w.Write(ctx, b.put()))
	}
	if err != nil {
		return result, err
	}
	return result, d.answer.Pass(ctx)
}

func (d *depot) take(ctx context.Context, batch []source.Mutation) (result source.PushResult, err error) {
	err = d.request(ctx, batch, func() error {
		size := 0
		for _, m := range batch {
			size += len(m.Args)
		}
		if d.mostArgs > 0 && size > d.mostArgs {
			return &source.HTTPError{Status: http.StatusRequestEntityTooLarge}
		}
		for _, m := range batch {
			switch last := d.last[m.Client]; {
			case d.lost[m.Client]:
				return source.ErrForgotten
			case m.Number > last+1:
				return fmt.Errorf("a gap between %d and %d", last, m.Number)
			case m.Number <= last:
				continue
			}
			d.last[m.Client]++
			if m.Void {
				continue
			}
			if _, err := d.apply(m); err != nil {
				refusal := source.Refusal{Number: m.Number, Reason: err.Error(), Code: mutate.CodeOf(err)}
				d.refusals[m.Client] = append(d.refusals[m.Client], refusal)
				if m.Client != batch[0].Client {
					refusal.Client = m.Client
				}
				result.Refused = append(result.Refused, refusal)
			}
		}
		return nil
	})
	return result, err
}
