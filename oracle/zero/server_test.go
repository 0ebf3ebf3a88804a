package zero_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/zero"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

// The roles. A token is a user, a colon and a role.
const (
	member = "member"
	admin  = "admin"
)

// marks returns the writes of a marker, which has a row for each role. So a client that shows it has
// also had the permissions of that role applied.
func marks(n int) []write {
	return []write{{Table: "marks", Row: row{"id": member, "n": float64(n)}}, {Table: "marks", Row: row{"id": admin, "n": float64(n)}}}
}

// app is the twin of the script api.mjs.
func app(indexed bool) authority.Config {
	config := authority.Config{
		Authenticate: func(r *http.Request) (authority.Identity, error) {
			user, role, ok := strings.Cut(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), ":")
			if !ok {
				return authority.Identity{}, errors.New("no role")
			}
			return authority.Identity{User: user, Claims: map[string]string{"role": role}}, nil
		},
		Queries: []authority.Query{
			authority.DefineQuery("any", func(_ authority.Identity, s spec) (query.Query, error) { return s.ours(), nil }),
			authority.DefineQuery("refused", func(authority.Identity, spec) (query.Query, error) { return query.All(), errors.New("not for you") }),
			authority.DefineQuery("mark", func(who authority.Identity, _ any) (query.Query, error) {
				return query.ByKey(who.Claims["role"]).From("marks"), nil
			}),
		},
		Permission: func(_ context.Context, who authority.Identity, table string, _ authority.Reader) (query.Query, error) {
			if who.Claims["role"] == admin || tables[table].Links["access"] == nil {
				return query.All(), nil
			}
			own := spec{Table: "members", Where: &condition{Op: "=", Column: "person", Value: who.User}}
			return query.Exists(related{"access", own}.ours(table)), nil
		},
		Mutators: []mutate.Mutator{mutate.Define("bump", bump), mutate.Define("move", move)},
		Indexes:  map[string][]string{},
		Logger:   slog.New(slog.DiscardHandler),
	}
	if indexed {
		for name, t := range tables {
			config.Indexes[name] = sorted(t.Columns)
		}
		config.Indexes["notes"] = append(config.Indexes["notes"], query.Tuple("project", "due"))
		config.CompoundIndexes = map[string][][]string{"issues": {{"project", "due"}, {"due", "rank"}, {"rank", "due"}}}
	}
	return config
}

type edit struct {
	ID      float64 `json:"id"`
	Project string  `json:"project,omitempty"`
}

func bump(ctx context.Context, tx mutate.Tx, e edit) error {
	var issue struct{ Rank float64 }
	if tx.Get(ctx, "issues", query.Key(e.ID), &issue) != nil {
		return errors.New("no such issue")
	}
	return tx.Patch(ctx, "issues", query.Key(e.ID), row{"rank": issue.Rank + 1})
}

func move(ctx context.Context, tx mutate.Tx, e edit) error {
	user := tx.(*authority.Tx).Caller().User
	if tx.Patch(ctx, "issues", query.Key(e.ID), row{"project": e.Project}) != nil {
		return errors.New("no such issue")
	}
	if err := tx.Put(ctx, "notes", "moved", row{"id": "moved", "issue": e.ID, "project": e.Project, "person": user}); err != nil {
		return err
	}
	if tx.Get(ctx, "members", query.Key(e.Project, user), new(row)) != nil {
		return errors.New("not a member")
	}
	return nil
}

// A server is one that Zero's clients can reach, and whose rows the test can write.
type server struct {
	url    string
	commit func(writes []write) error
}

func handler(s *authority.Server) http.Handler {
	return zero.Handler(s, zero.Config{Keys: map[string][]string{"members": tables["members"].Key, "tags": tables["tags"].Key}})
}

func startAuthority(t testing.TB, indexed bool) server {
	s, err := authority.Open(t.Context(), authority.SQLite(filepath.Join(t.TempDir(), "server.db")), app(indexed))
	must(t, err)
	front := httptest.NewServer(handler(s))
	t.Cleanup(func() {
		must(t, s.Close())
		front.Close()
	})
	return server{front.URL, func(writes []write) error { return commitTo(t.Context(), s, writes) }}
}

func commitTo(ctx context.Context, s *authority.Server, writes []write) error {
	return s.Write(ctx, func(tx *authority.Tx) (err error) {
		for _, w := range writes {
			if w.Delete {
				err = errors.Join(err, tx.Delete(ctx, w.Table, w.key()))
			} else {
				err = errors.Join(err, tx.Put(ctx, w.Table, w.key(), w.Row))
			}
		}
		return err
	})
}
