package powersync_test

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/powersync"
	"github.com/claimcache/claimcache/source/sourcetest"
)

// A deployment is a real service, set up as docs/sources/powersync.md says.
type deployment struct {
	url, key string
	db       *pgxpool.Pool
	client   *http.Client
}

func realService(t *testing.T) deployment {
	d := deployment{url: os.Getenv("CLAIMCACHE_POWERSYNC"), key: os.Getenv("CLAIMCACHE_POWERSYNC_KEY")}
	database := os.Getenv("CLAIMCACHE_POWERSYNC_POSTGRES")
	if d.url == "" || d.key == "" || database == "" {
		t.Skip("set CLAIMCACHE_POWERSYNC, CLAIMCACHE_POWERSYNC_KEY and CLAIMCACHE_POWERSYNC_POSTGRES; see docs/sources/powersync.md")
	}
	var err error
	if d.db, err = pgxpool.New(context.Background(), database); err != nil {
		t.Fatal(err)
	}
	d.client = &http.Client{Transport: &http.Transport{}, Timeout: time.Minute}
	t.Cleanup(d.db.Close)
	t.Cleanup(d.client.CloseIdleConnections)
	return d
}

// A user has rows and buckets of its own.
type user struct {
	deployment
	name string
}

func (d deployment) newUser(t testing.TB) user {
	u := user{d, rand.Text()}
	if err := u.exec(`INSERT INTO epochs VALUES ($1, $1)`); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		err := u.exec(`WITH i AS (DELETE FROM items WHERE owner = $1), n AS (DELETE FROM notes WHERE owner = $1) DELETE FROM epochs WHERE owner = $1`)
		if err != nil {
			t.Error(err)
		}
	})
	return u
}

func (u user) exec(statement string, args ...any) error {
	_, err := u.db.Exec(context.Background(), statement, append([]any{u.name}, args...)...)
	return err
}

func (u user) credentials(lifetime time.Duration) source.Credentials {
	encode, now := base64.RawURLEncoding.EncodeToString, time.Now()
	claims := fmt.Appendf(nil, `{"sub":%q,"aud":"claimcache","iat":%d,"exp":%d}`, u.name, now.Unix(), now.Add(lifetime).Unix())
	text := encode([]byte(`{"alg":"HS256","kid":"claimcache"}`)) + "." + encode(claims)
	mac := hmac.New(sha256.New, []byte(u.key))
	mac.Write([]byte(text))
	return source.Credentials{Header: http.Header{"Authorization": {"Bearer " + text + "." + encode(mac.Sum(nil))}}}
}

func (u user) signedIn() cache.Option {
	return cache.Credentials(func(context.Context) (source.Credentials, error) { return u.credentials(time.Hour), nil })
}

// ask decodes the values of an answer into value, until done holds.
func (u user) ask(method, path, body string, value any, done func() bool) error {
	req, err := http.NewRequest(method, u.url+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = u.credentials(time.Hour).Header
	req.Header.Set("Content-Type", "application/json")
	resp, err := u.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return errors.New(path + ": " + resp.Status)
	}
	for values := json.NewDecoder(resp.Body); err == nil && !done(); {
		err = values.Decode(value)
	}
	return err
}

// replicated returns, if a write has succeeded, once the service's streams have it.
func (u user) replicated(err error) error {
	type mark struct {
		N int `json:"write_checkpoint,string"`
	}
	var seen struct {
		Data, Checkpoint mark
		Diff             mark `json:"checkpoint_diff"`
	}
	if err == nil {
		err = u.ask(http.MethodGet, "/write-checkpoint2.json?client_id=harness", "", &seen, func() bool { return seen.Data.N > 0 })
	}
	if err != nil {
		return err
	}
	return u.ask(http.MethodPost, "/sync/stream", `{"client_id":"harness","streams":{"include_defaults":false,"subscriptions":[]}}`,
		&seen, func() bool { return max(seen.Checkpoint.N, seen.Diff.N) >= seen.Data.N })
}

func (u user) upload(r sourcetest.Row) error {
	return u.exec(`INSERT INTO items SELECT owner, $2, epoch, $3, $4, $5, $6, $7 FROM epochs WHERE owner = $1
		ON CONFLICT (owner, id) DO UPDATE SET grp = $4, pos = $5, parent = $6, rev = $7`, query.Key(r.Num), r.Num, r.Group, r.Pos, r.Parent, r.Rev)
}

func (d deployment) start(t testing.TB) server {
	u := d.newUser(t)
	return server{
		url: d.url, options: []cache.Option{u.signedIn()}, upload: u.upload,
		put: func(r sourcetest.Row) error { return u.replicated(u.upload(r)) },
		delete: func(r sourcetest.Row) error {
			return u.replicated(u.exec(`DELETE FROM items WHERE owner = $1 AND num = $2`, r.Num))
		},
		reset: func() error {
			return u.replicated(u.exec(`WITH i AS (UPDATE items SET epoch = $2 WHERE owner = $1) UPDATE epochs SET epoch = $2 WHERE owner = $1`, rand.Text()))
		},
	}
}

func TestRealServiceKeepsTheLaws(t *testing.T) {
	sourcetest.Run(t, harnesses(realService(t).start)...)
}

func TestRealServiceRenewsATokenAheadOfItsEnd(t *testing.T) {
	u, ctx := realService(t).newUser(t), enginetest.Context(t)
	var asked atomic.Int64
	renewed := make(chan struct{})
	run, err := enginetest.Open(t, enginetest.Path(t)).Sync(ctx, "app",
		powersync.Service{URL: u.url, SkipDefaults: true, Streams: []powersync.Stream{{Name: "notes"}}},
		cache.Credentials(func(context.Context) (source.Credentials, error) {
			switch asked.Add(1) {
			case 1:
				return u.credentials(23 * time.Second), nil // the warning comes 20 seconds ahead
			case 2:
				close(renewed)
			}
			return u.credentials(time.Hour), nil
		}))
	check(t, err)
	receive(t, renewed)
	check(t, u.exec(`INSERT INTO notes VALUES ($1, 'n', 'later')`))
	for rows, err := range cache.View[object](run).Watch(ctx, query.All().From("notes")) {
		if check(t, err); len(rows) > 0 {
			return
		}
	}
}

func TestRealServiceServesAnUrgentSubsetFirst(t *testing.T) {
	u, ctx := realService(t).newUser(t), enginetest.Context(t)
	const items = 3000
	check(t, u.replicated(u.exec(`WITH n AS (INSERT INTO notes VALUES ($1, 'n', 'urgent'))
		INSERT INTO items SELECT $1, i, $1, i, 0, 0, 0, 0 FROM generate_series(1, $2::int) AS i`, items)))
	r := newRig(t, powersync.Service{URL: u.url, SkipDefaults: true, OnDemand: func(subset query.Query) ([]powersync.Stream, error) {
		return []powersync.Stream{{Name: subset.Table, Priority: new(1)}}, nil
	}}, u.signedIn())
	r.start()
	_, err := cache.View[object](r.run).Find(ctx, query.All().From("nameless"))
	if !errors.Is(err, source.ErrPermanent) || !strings.Contains(err.Error(), "none of that name") {
		t.Fatalf("a subset of an unknown stream gave %v", err)
	}
	_, err = cache.View[object](r.run).Find(ctx, query.All().From("notes"))
	check(t, err)
	check(t, r.run.Close())

	// A new version of the app serves the stored subset from a second, larger stream too.
	check(t, u.replicated(u.exec(`UPDATE notes SET body = 'changed' WHERE owner = $1`)))
	r.src.OnDemand = func(query.Query) ([]powersync.Stream, error) {
		return []powersync.Stream{{Name: "notes", Priority: new(1)}, {Name: "all"}}, nil
	}
	r.start()
	early := r.until(func(s step) bool { return strings.Contains(s.rows, "changed") })
	whole := r.until(func(s step) bool { return s.count > 1 })
	if early.count != 1 || whole.count != 1+items {
		t.Errorf("the commits had %d rows and %d, want 1 and %d", early.count, whole.count, 1+items)
	}
}
