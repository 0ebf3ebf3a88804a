package cache_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// ownRows is a source whose one row names the user of its secret. Like an adapter, it takes all
// that follows a space in an identity for its selection.
type ownRows struct{ enginetest.Source }

func (ownRows) ServerOf(identity string) string { return strings.Fields(identity)[0] }

func rowsOf(secret, selection string) ownRows {
	return ownRows{enginetest.Source{
		Info: source.Info{Identity: "server " + selection, Secret: secret},
		Answer: func(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
			if req.Token != nil {
				<-ctx.Done()
				return source.Result{}, ctx.Err()
			}
			return source.Result{Token: []byte("1")}, w.Write(ctx, enginetest.Put("me", fmt.Sprintf(`{"Length":%d}`, len(secret))))
		},
	}}
}

// visitAs opens the collection, and returns whose rows it has and the counts of its own and of others' writes.
func visitAs(r *enginetest.Rig, src ownRows, write bool, options ...cache.Option) string {
	r.Helper()
	neverSent := cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
		<-ctx.Done()
		return source.Receipt{}, ctx.Err()
	})
	run := sure(r.DB.Sync(r.Ctx, "c", src, append(options, neverSent)...))(r)
	defer func() { r.OK(run.Close()) }()
	row := sure(cache.View[struct{ Length int }](run).Get(r.Ctx, "me"))(r)
	if write {
		sure(run.Mutate(r.Ctx, mutate.Insert("", "new", struct{}{})))(r)
	}
	status := sure(run.Status(r.Ctx))(r)
	return fmt.Sprintf("rows of %d, %d own, %d stranded", row.Length, status.Unconfirmed, status.Stranded)
}

func TestUsersApart(t *testing.T) {
	t.Parallel()
	const ann, bob = "key=hunter2", "key=hunter222"
	r := enginetest.NewRig(t, enginetest.Path(t)).Start()
	r.Same("nobody", visitAs(r, rowsOf("", "a"), true), "rows of 0, 1 own, 0 stranded")
	r.Same("a first user", visitAs(r, rowsOf(ann, "a"), true), "rows of 11, 1 own, 1 stranded")
	r.Same("a second", visitAs(r, rowsOf(bob, "a"), false), "rows of 13, 0 own, 2 stranded")
	r.Same("the first with another selection", visitAs(r, rowsOf(ann, "b"), false), "rows of 11, 1 own, 1 stranded")
	r.Same("a fixed identity", visitAs(r, rowsOf(ann, "a"), false, cache.Identity("fixed")), "rows of 11, 0 own, 2 stranded")
	r.Same("is shared", visitAs(r, rowsOf(bob, "a"), false, cache.Identity("fixed")), "rows of 11, 0 own, 2 stranded")
	r.OK(r.DB.Close())
	r.Same("the file has a secret", bytes.Contains(sure(os.ReadFile(r.Path))(r), []byte("hunter")), false)

	r.Tamper(r.Path, `DELETE FROM table_sets`)
	r.Same("rescued", sure(cache.Rebuild(r.Ctx, r.Path))(r).Rescued, 2)
	r.Same("the first after a rebuild", visitAs(r.Start(), rowsOf(ann, "a"), false), "rows of 11, 1 own, 1 stranded")
}

func TestAUsersOutboxHasAnotherNameInEachFile(t *testing.T) {
	t.Parallel()
	servers := map[string]bool{}
	for range 2 {
		r := enginetest.NewRig(t, enginetest.Path(t)).Start()
		visitAs(r, rowsOf("key=A", "a"), true)
		r.Same("nobody", visitAs(r, rowsOf("", "a"), false), "rows of 0, 0 own, 1 stranded")
		servers[sure(r.DB.Mutations(r.Ctx, "c"))(r)[0].Identity] = true
	}
	if len(servers) != 2 {
		t.Errorf("two files have the one name %v", servers)
	}
}

func TestFixingTheOldIdentityKeepsTheCopyAndTheOutbox(t *testing.T) {
	t.Parallel()
	r := enginetest.NewRig(t, enginetest.Path(t)).Start()
	visitAs(r, rowsOf("key=A", "a"), true)
	old := sure(r.DB.Inspect(r.Ctx))(r).Generations[0].Identity
	moved := rowsOf("key=another", "b")
	moved.Info.Identity = "elsewhere"
	r.Same("after the move", visitAs(r, moved, false, cache.Identity(old)), "rows of 5, 1 own, 0 stranded")
}
