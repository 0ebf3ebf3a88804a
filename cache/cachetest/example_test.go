package cachetest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/cache/cachetest"
	"github.com/claimcache/claimcache/mutate"
)

type Account struct {
	Balance int `json:"balance"`
}

const ErrOverdrawn = mutate.Code("overdrawn")

var withdraw = mutate.Define("withdraw", func(ctx context.Context, tx mutate.Tx, amount int) error {
	var account Account
	if err := tx.Get(ctx, "", "ann", &account); err != nil {
		return err
	}
	if account.Balance < amount {
		return ErrOverdrawn
	}
	return tx.Put(ctx, "", "ann", Account{account.Balance - amount})
})

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// A test calls [cachetest.Sync] in place of opening a file by itself.
func Example() {
	ctx := context.Background()
	server := must(cachetest.NewServer(cachetest.Tables{"": {"ann": Account{10}}}, withdraw))
	dir := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	db := must(cache.Open(ctx, filepath.Join(dir, "app.db")))
	defer db.Close()
	run := must(db.Sync(ctx, "accounts", server, cache.Mutators(withdraw)))
	accounts := cache.View[Account](run)
	fmt.Println("synced:", must(accounts.Get(ctx, "ann")))

	server.SetOffline(true)
	id := must(run.Mutate(ctx, withdraw.With(3)))
	fmt.Println("offline:", must(accounts.Get(ctx, "ann")))

	server.Refuse(errors.New("the account is frozen"))
	server.SetOffline(false)
	fmt.Println(run.WaitConfirmed(ctx, id))
	fmt.Println("rolled back:", must(accounts.Get(ctx, "ann")))
	// Output:
	// synced: {10}
	// offline: {7}
	// mutation 1 was refused: the account is frozen
	// rolled back: {10}
}

func ExampleServer_Apply() {
	ctx := context.Background()
	server := must(cachetest.NewServer(cachetest.Tables{"": {"ann": Account{10}}}))
	fmt.Println(server.Apply(ctx, withdraw.With(7)))
	fmt.Println(server.Apply(ctx, withdraw.With(7)))
	fmt.Println(must(cachetest.Rows[Account](server, "")))
	// Output:
	// <nil>
	// overdrawn
	// map[ann:{3}]
}
