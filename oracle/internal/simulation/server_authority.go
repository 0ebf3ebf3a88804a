package simulation

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/pushpull"
)

// An authorityServer is the real authority, on SQLite.
type authorityServer struct {
	sim     *sim
	current atomic.Pointer[authority.Server]
	files   int
	backup  *state // what the newest file holds, if that is a backup
}

func newAuthority(s *sim) (server, error) {
	a := &authorityServer{sim: s}
	return a, a.open()
}

func (a *authorityServer) path() string {
	return filepath.Join(a.sim.dir, fmt.Sprint("server", a.files))
}

func (a *authorityServer) open() error {
	opened, err := authority.Open(context.Background(), authority.SQLite(a.path()), authority.Config{
		Authenticate: authority.Anonymous,
		Mutators:     []mutate.Mutator{mutate.Define(mutatorName, a.mutator)},
		Default:      authority.Tables(""),
		Queries:      []authority.Query{authority.AnySubset(), authority.DefineQuery("group", a.group), authority.DefineQuery("all", everything)},
		Permission:   a.permission,
		Logger:       slog.New(slog.DiscardHandler),
	})
	a.current.Store(opened)
	return err
}

type pushKey struct{}

// mutator runs an op on the authority and on the model, which must agree.
func (a *authorityServer) mutator(ctx context.Context, tx mutate.Tx, o op) error {
	err := o.run(ctx, tx)
	// The authority may try a mutator twice in one push.
	if tried := ctx.Value(pushKey{}).(map[int]bool); !tried[o.ID] {
		tried[o.ID] = true
		if len(tried) > 1 {
			a.sim.reach(BatchedPush)
		}
		if _, _, refusal := a.sim.process(o); (err == nil) != (refusal == nil) {
			a.sim.violated(AppliedOnce, "%v ends with %v on the authority, and with %v on the model", o, err, refusal)
		}
	}
	return err
}

func (a *authorityServer) permission(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
	if now, _ := a.sim.present(); now.hidden >= 0 {
		return query.Not(query.Eq("g", now.hidden)), nil
	}
	return query.All(), nil
}

func everything(authority.Identity, any) (query.Query, error) { return query.All(), nil }

func (a *authorityServer) group(_ authority.Identity, g int) (query.Query, error) {
	if a.sim.refuses(g) {
		return query.Query{}, errors.New("the user has left that group")
	}
	return query.Eq("g", g), nil
}

func (a *authorityServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if a.crowded(r) {
		w.WriteHeader(http.StatusRequestEntityTooLarge)
		return
	}
	a.current.Load().ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), pushKey{}, map[int]bool{})))
}

// crowded reports whether a pull lists more queries than the server has room for.
func (a *authorityServer) crowded(r *http.Request) bool {
	room := int(a.sim.room.Load())
	if room == 0 || !strings.HasSuffix(r.URL.Path, "/pull") {
		return false
	}
	body, _ := io.ReadAll(r.Body) // it is in memory
	r.Body = io.NopCloser(bytes.NewReader(body))
	var pull struct{ Queries []json.RawMessage }
	return json.Unmarshal(body, &pull) == nil && len(pull.Queries) > room
}

func (a *authorityServer) source(l *life) source.Source {
	src := pushpull.Server{URL: serverURL}
	if a.sim.calm() {
		src.Every = time.Hour // so that no pull by the clock hides a poke that went unheard
	}
	if a.sim.World == PushPull && l.version > 0 {
		src.Queries = []pushpull.Query{{Name: "all"}}
	}
	if a.sim.World == PushPullOnDemand {
		src.OnDemand = func(subset query.Query) (pushpull.Query, error) {
			if g := groupOf(subset); g >= 0 {
				return pushpull.Query{Name: "group", Args: g}, nil
			}
			return pushpull.AnySubset(subset)
		}
	}
	return src
}

func (a *authorityServer) write(before, after table) (uint64, error) {
	ctx := context.Background()
	return 0, a.current.Load().Write(ctx, func(tx *authority.Tx) (err error) {
		for i, r := range after {
			switch {
			case r == before[i]:
			case r.ID == "":
				err = errors.Join(err, tx.Delete(ctx, "", key(i)))
			default:
				err = errors.Join(err, tx.Put(ctx, "", r.ID, r))
			}
		}
		return err
	})
}

func (a *authorityServer) undergo(step Step) error {
	switch step.Kind {
	case Reset:
		return a.current.Load().Prune(context.Background(), 0)
	case Restore:
		return a.restore()
	case Hide:
		a.sim.advance("a new permission", func(next *state) { next.hidden = step.A%(groups+1) - 1 })
	case Refuse:
		a.sim.refused.Store(int64(1 + step.A%groups))
	case Crowd:
		a.sim.room.Store(int64(2 + step.A%3))
	default:
	}
	a.current.Load().SetPermission(a.permission) // which pokes the clients
	return nil
}

func (a *authorityServer) restore() error {
	if a.backup == nil {
		now, _ := a.sim.present()
		a.backup = &now
		a.files++
		return a.current.Load().Backup(context.Background(), a.path())
	}
	if err := a.close(); err != nil {
		return err
	}
	a.sim.advance("restored", func(next *state) { next.rows, next.processed = a.backup.rows, a.backup.processed })
	a.backup = nil
	return a.open()
}

func (a *authorityServer) startsOver(r *http.Request, body []byte) bool {
	var pull struct{ Cookie any }
	return strings.HasSuffix(r.URL.Path, "/pull") && json.Unmarshal(body, &pull) == nil && pull.Cookie == nil
}

func (a *authorityServer) close() error { return a.current.Load().Close() }
