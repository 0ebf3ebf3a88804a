package electric_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
)

// gateway answers with the status that judge returns for a request and its subset's where, unless that is 0.
func gateway(judge func(r *http.Request, where string) int) electrictest.Options {
	return electrictest.Options{Wrap: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			subset := struct{ Where string }{r.URL.Query().Get("subset__where")}
			_ = json.Unmarshal(body, &subset) // a GET has none
			if status := judge(r, subset.Where); status != 0 {
				w.WriteHeader(status)
				return
			}
			next.ServeHTTP(w, r)
		})
	}}
}

func TestAFilterOfAnyLengthGetsThrough(t *testing.T) {
	a := newApp(t)
	srv, shape := a.server(gateway(func(r *http.Request, where string) int {
		switch {
		case len(r.RequestURI) > 600:
			return http.StatusRequestURITooLong
		case len(where) > 65_000:
			return http.StatusBadRequest
		}
		return 0
	}), 20)
	shape.Mode = source.OnDemand
	a.start(shape)
	far := make([]int, 10_000)
	for i := range far {
		far[i] = 100 + 2*i
	}
	a.expect(query.In("id", append(far[:60:60], 3)...), `{"id":3,"grp":3,"n":0}`)
	a.expect(query.In("id", append(far, 12, 2)...).Where(query.Eq("grp", 2)).OrderByDesc("id").Limit(1), `{"id":12,"grp":2,"n":0}`)
	if rows := srv.Stats().Rows; rows > 3 {
		t.Errorf("a list that can be split brought %d rows", rows)
	}
	a.expect(query.Not(query.In("id", append(far, 1)...)).OrderBy("id").Limit(1), `{"id":2,"grp":2,"n":0}`)
}

func TestADroppedParameterIsNamed(t *testing.T) {
	for _, name := range []string{"subset__", "replica"} {
		p := newPuller(t, source.OnDemand, dropping(name))
		p.tx(p.srv.Update("t", Row{"grp": 2}, 1))
		_, err := p.conn.(source.Loader).Load(p.ctx, source.LoadRequest{Subset: query.Eq("grp", 7), Phase: source.Streaming, Token: p.token}, p)
		if err == nil {
			_, err = p.conn.Pull(p.ctx, source.Request{Token: p.token}, p)
		}
		if !errors.Is(err, source.ErrPermanent) || !strings.Contains(err.Error(), name) || len(p.stored) > 0 {
			t.Errorf("without %s it wrote %s, and gave %v", name, p.stored, err)
		}
	}
}

func TestADroppedParameterThatIsNotNeededChangesNoAnswer(t *testing.T) {
	for mode, names := range map[source.Mode][]string{source.Eager: {"replica", "log", "subset__"}, source.OnDemand: {"log"}} {
		for _, name := range names {
			t.Run(string(mode)+" without "+name, func(t *testing.T) {
				a := newApp(t)
				srv, shape := a.server(dropping(name), 3)
				shape.Mode, shape.URL = mode, srv.URL+"/v1/shape?replica=full"
				a.start(shape)
				a.expect(query.Eq("grp", 1), `{"id":1,"grp":1,"n":0}`)
				a.tx(srv.Transact(func(tx *Tx) {
					tx.Update("t", Row{"grp": 1}, 2)
					tx.Update("t", Row{"n": 7}, 1)
					tx.Delete("t", 3)
				}))
				a.ok(a.run.WaitFresh(a.ctx))
				a.expect(query.Eq("grp", 1), `{"id":1,"grp":1,"n":7}`, `{"id":2,"grp":1,"n":0}`)
				a.converges(srv)
			})
		}
	}
}

func TestLikeIsLeftToTheCacheIfTheCollationRefusesIt(t *testing.T) {
	a := newApp(t)
	srv, _ := a.server(gateway(func(_ *http.Request, where string) int {
		if strings.Contains(where, "LIKE") {
			return http.StatusInternalServerError
		}
		return 0
	}), 0)
	a.ok(srv.CreateTable("names", "id int primary key, name text"))
	a.tx(srv.Insert("names", Row{"id": 1, "name": "ann"}, Row{"id": 2, "name": "Ann"}))
	a.start(electric.Shape{URL: srv.URL, Table: "names", Mode: source.OnDemand})
	a.expect(query.Like("name", "a%"), `{"id":1,"name":"ann"}`)
}

func TestAnOrInTheWhereBringsNoOtherRows(t *testing.T) {
	a := newApp(t)
	srv, shape := a.server(electrictest.Options{}, 30)
	shape.Where, shape.Mode = "grp = 1 or grp = 2", source.OnDemand
	a.start(shape)
	a.expect(query.Eq("id", 2), `{"id":2,"grp":2,"n":0}`)
	if rows := srv.Stats().Rows; rows != 1 {
		t.Errorf("it fetched %d rows", rows)
	}
}
