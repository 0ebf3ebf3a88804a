package electric_test

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
)

// A puller calls the adapter itself, and keeps its rows in a map.
type puller struct {
	*app
	source.Writer
	srv    *electrictest.Server
	conn   source.Conn
	clock  *clock.Mock
	token  []byte
	stored map[string]source.Row
	resets int
}

func newPuller(t *testing.T, mode source.Mode, options electrictest.Options) *puller {
	p := &puller{app: &app{TB: t, ctx: t.Context()}, clock: clock.NewMock(), stored: map[string]source.Row{}}
	srv, shape := p.server(options, 2)
	p.ok(srv.CreateTable("other", "id int8 primary key"))
	shape.Mode, p.srv = mode, srv
	p.open(shape)
	return p
}

// open starts a new copy of shape.
func (p *puller) open(shape electric.Shape) {
	client := &http.Client{Transport: &http.Transport{}}
	p.Cleanup(client.CloseIdleConnections)
	conn, err := shape.Open(p.ctx, source.Env{Client: client, Clock: p.clock, Logger: slog.New(slog.DiscardHandler)})
	p.ok(err)
	p.conn, p.token = conn, nil
	clear(p.stored)
	p.pull(source.Request{})
}

func (p *puller) load(subset query.Query) {
	p.Helper()
	result, err := p.conn.(source.Loader).Load(p.ctx, source.LoadRequest{Subset: subset, Phase: source.Streaming, Token: p.token}, p)
	p.ok(err)
	p.token = result.Token
}

func (p *puller) Write(_ context.Context, c source.Change) error {
	if c.Op == source.Delete {
		delete(p.stored, c.Key)
	} else { // the tests patch only the field that they read
		p.stored[c.Key] = source.Row{Key: c.Key, Value: bytes.Clone(c.Value), Meta: c.Meta, Holders: c.Holders}
	}
	return nil
}

func (p *puller) Reset(context.Context) error {
	p.resets++
	clear(p.stored)
	return nil
}

func (p *puller) Checkpoint(context.Context, []byte) error { return nil }

func (p *puller) Lookup(_ context.Context, _, key string) (source.Row, bool, error) {
	row, found := p.stored[key]
	return row, found, nil
}

func (p *puller) Held(_ context.Context, holder string) iter.Seq2[source.Row, error] {
	return func(yield func(source.Row, error) bool) {
		for _, key := range slices.Sorted(maps.Keys(p.stored)) {
			if row := p.stored[key]; slices.Contains(row.Holders, holder) && !yield(row, nil) {
				return
			}
		}
	}
}

func (p *puller) pull(req source.Request) source.Result {
	p.Helper()
	req.Token = p.token
	result, err := p.conn.Pull(p.ctx, req, p)
	p.ok(err)
	p.token = result.Token
	return result
}

func (p *puller) confirm(accepted int64) source.Result {
	p.Helper()
	return p.pull(source.Request{Confirm: true, Accepted: accepted})
}

func covers(h *source.Horizon, id uint64) bool {
	return h != nil && id < h.Max && !slices.Contains(h.InProgress, id)
}

func eachMode(t *testing.T, test func(*testing.T, source.Mode)) {
	for _, mode := range []source.Mode{source.Eager, source.OnDemand, source.Progressive} {
		t.Run(string(mode), func(t *testing.T) { test(t, mode) })
	}
}

func TestNoFalseConfirmWhileTheLogLags(t *testing.T) {
	eachMode(t, func(t *testing.T, mode source.Mode) {
		p := newPuller(t, mode, electrictest.Options{})
		release := p.srv.Lag()
		first := p.tx(p.srv.Update("t", Row{"n": 1}, 1))
		for accepted := range int64(3) {
			p.clock.Add(time.Minute)
			before := p.srv.Stats().Requests
			if got := p.confirm(accepted + 1); !got.Unproven || got.Proven != 0 || covers(got.Horizon, first) {
				t.Fatalf("a log that lags gave %+v", got)
			}
			if n := p.srv.Stats().Requests - before; n > 3 {
				t.Fatalf("it made %d requests", n)
			}
		}
		release()
		if got := p.pull(source.Request{Wait: true}); got.Proven != 3 || !covers(got.Horizon, first) || !bytes.Contains(p.stored["1"].Value, []byte(`"n":1`)) {
			t.Errorf("once the log has the write, a waiting pull gave %+v and the row %s", got, p.stored["1"].Value)
		}
	})
}

func TestOlderWritesAreProvenAlthoughTheLogNeverCatchesUp(t *testing.T) {
	p := newPuller(t, source.Eager, electrictest.Options{})
	release := p.srv.Lag()
	first := p.tx(p.srv.Update("t", Row{"n": 1}, 1))
	p.confirm(1)
	release()
	p.srv.Lag()
	second := p.tx(p.srv.Update("t", Row{"n": 2}, 1))
	if got := p.confirm(2); !got.Unproven || got.Proven != 1 || !covers(got.Horizon, first) || covers(got.Horizon, second) {
		t.Errorf("got %+v", got)
	}
}

func TestAWriteThatChangedNothingInTheShapeIsProven(t *testing.T) {
	eachMode(t, func(t *testing.T, mode source.Mode) {
		p := newPuller(t, mode, electrictest.Options{})
		txid := p.tx(p.srv.Insert("other", Row{"id": 1}))
		if got := p.confirm(1); got.Unproven || !covers(got.Horizon, txid) || p.resets != 0 {
			t.Errorf("got %+v after %d resets", got, p.resets)
		}
	})
}

// While Electric fetches the rows of a move-in, it holds back changes that it says it has read.
func TestHowFarElectricHasReadProvesNothingBesideASubquery(t *testing.T) {
	p := newPuller(t, source.Eager, electrictest.Options{})
	p.ok(p.srv.CreateTable("third", "id int8 primary key"))
	p.open(electric.Shape{URL: p.srv.URL, Table: "t", Where: "id IN (SELECT id FROM other)"})
	txid := p.tx(p.srv.Insert("third", Row{"id": 1}))
	if got := p.confirm(1); !got.Unproven || covers(got.Horizon, txid) {
		t.Fatalf("law NoFalseConfirm violated: the log has nothing as new as the write, and the pull gave %+v", got)
	}
	p.clock.Add(30 * time.Second)
	if got := p.confirm(1); got.Unproven || !covers(got.Horizon, txid) {
		t.Errorf("once the rows could be read again, the pull gave %+v", got)
	}
}

func TestTagsShowASubqueryThatAProxyHasAdded(t *testing.T) {
	eachMode(t, func(t *testing.T, mode source.Mode) {
		p := newPuller(t, mode, electrictest.Options{Wrap: func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				r.URL.RawQuery += "&" + url.Values{"where": {"id IN (SELECT id FROM t)"}}.Encode()
				next.ServeHTTP(w, r)
			})
		}})
		if mode == source.OnDemand {
			p.load(query.All())
		}
		txid := p.tx(p.srv.Insert("other", Row{"id": 1}))
		if got := p.confirm(1); !got.Unproven || covers(got.Horizon, txid) {
			t.Fatal("law NoFalseConfirm violated: the log has nothing as new as the write, and the pull has proven it")
		}
	})
}

// rewriting changes the body of each response.
func rewriting(edit func([]byte) []byte) electrictest.Options {
	return electrictest.Options{Wrap: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			answer := httptest.NewRecorder()
			next.ServeHTTP(answer, r)
			maps.Copy(w.Header(), answer.Header())
			w.WriteHeader(answer.Code)
			_, _ = w.Write(edit(answer.Body.Bytes()))
		})
	}}
}

// Postgres writes records of its own, such as checkpoints, which Electric never reports.
func TestAnIdleDatabaseIsReadAgain(t *testing.T) {
	lsn := regexp.MustCompile(`"database_lsn":"(\d+)"`)
	eachMode(t, func(t *testing.T, mode source.Mode) {
		p := newPuller(t, mode, rewriting(func(body []byte) []byte {
			return lsn.ReplaceAllFunc(body, func(field []byte) []byte {
				n, _ := strconv.Atoi(string(lsn.FindSubmatch(field)[1]))
				return fmt.Appendf(nil, `"database_lsn":"%d"`, n+500)
			})
		}))
		txid := p.tx(p.srv.Insert("other", Row{"id": 1}))
		if got := p.confirm(1); !got.Unproven || p.resets != 0 {
			t.Fatalf("at first it gave %+v after %d resets", got, p.resets)
		}
		p.clock.Add(30 * time.Second)
		if got := p.confirm(2); got.Unproven || !covers(got.Horizon, txid) || p.resets != 1 || mode != source.OnDemand && len(p.stored) != 2 {
			t.Errorf("then it gave %+v and %d rows, after %d resets", got, len(p.stored), p.resets)
		}
	})
}

func TestRowsThatWereReadAgainDoNotGoBack(t *testing.T) {
	p := newPuller(t, source.Eager, electrictest.Options{})
	release := p.srv.Lag()
	p.tx(p.srv.Update("t", Row{"n": 1}, 1))
	p.tx(p.srv.Insert("t", Row{"id": 3}))
	p.confirm(1)
	txid := p.tx(p.srv.Transact(func(tx *Tx) {
		tx.Update("t", Row{"n": 2}, 1)
		tx.Delete("t", 3)
	}))
	p.clock.Add(time.Hour)
	if got := p.confirm(2); got.Unproven || !covers(got.Horizon, txid) || len(p.stored) != 2 || !bytes.Contains(p.stored["1"].Value, []byte(`"n":2`)) {
		t.Fatalf("got %+v and the rows %s", got, p.stored)
	}
	clear(p.stored) // so that it shows what the log writes
	p.tx(p.srv.Update("t", Row{"n": 3}, 2))
	release()
	p.pull(source.Request{})
	if _, found := p.stored["2"]; !found || len(p.stored) != 1 {
		t.Errorf("the log wrote %s", p.stored)
	}
}

// dropping is a proxy that does not pass on some parameters.
func dropping(prefix string) electrictest.Options {
	return electrictest.Options{Wrap: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			params := r.URL.Query()
			maps.DeleteFunc(params, func(name string, _ []string) bool { return strings.HasPrefix(name, prefix) })
			r.URL.RawQuery = params.Encode()
			next.ServeHTTP(w, r)
		})
	}}
}

func TestWithoutSubsetsOnlyATransactionIsProof(t *testing.T) {
	p := newPuller(t, source.Eager, dropping("subset__"))
	txid := p.tx(p.srv.Update("t", Row{"n": 1}, 1))
	if got := p.confirm(1); !got.Unproven || got.Horizon != nil || !slices.Contains(got.Transactions, txid) {
		t.Errorf("got %+v", got)
	}
}

func TestAWriteWithoutAnIDWaitsForTheLogWhileRowsFlow(t *testing.T) {
	a := newApp(t)
	srv, shape := a.server(electrictest.Options{}, 1)
	a.sync(shape, cache.Send(func(context.Context, source.Mutation) (source.Receipt, error) {
		_, err := srv.Update("t", Row{"n": 1}, 1)
		return source.Receipt{}, err
	}))
	release := srv.Lag()
	id, err := a.run.Mutate(a.ctx, mutate.Update("", "1", Row{"n": 1}))
	a.ok(err)
	a.await(srv, func(s Stats) bool { return s.Subsets == 1 })
	a.ok(a.run.WaitFresh(a.ctx))
	if status, err := a.run.Status(a.ctx); err != nil || status.Unconfirmed != 1 {
		t.Fatalf("%d writes are unconfirmed: %v", status.Unconfirmed, err)
	}
	release()
	a.ok(a.run.WaitConfirmed(a.ctx, id))
	a.expect(query.All(), `{"id":1,"grp":1,"n":1}`)
}
