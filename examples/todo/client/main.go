// Command client is the todo example's terminal app. It works with or without its server.
package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/examples/todo/internal/todo"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/pushpull"
)

const (
	collection = "app"
	usage      = "commands: add TITLE | done ID | vote ID | rm ID | quit"
)

func main() {
	path := flag.String("db", "todo.db", "this client's cache file")
	url := flag.String("server", "http://127.0.0.1:8080", "the server's URL")
	flag.Parse()
	if err := start(context.Background(), *path, *url); err != nil {
		log.Fatal(err)
	}
}

func start(ctx context.Context, path, url string) error {
	db, err := cache.Open(ctx, path)
	if err != nil {
		return err
	}
	defer db.Close()
	run, err := db.Sync(ctx, collection, pushpull.Server{URL: url}, cache.Mutators(todo.Mutators()...))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	fmt.Println(usage)
	go showTodos(ctx, run)
	go showStatus(ctx, db, run)
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() && strings.TrimSpace(input.Text()) != "quit" {
		if err := edit(ctx, run, input.Text()); err != nil {
			fmt.Println(err)
		}
	}
	flush(ctx, run)
	return input.Err()
}

// edit carries out one command. When it returns, the edit is on disk and in the list.
func edit(ctx context.Context, run *cache.Run, line string) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second) // a read waits for the very first sync
	defer cancel()
	command, arg, _ := strings.Cut(strings.TrimSpace(line), " ")
	arg = strings.TrimSpace(arg)
	if command == "add" {
		id := strings.ToLower(rand.Text())
		_, err := run.Mutate(ctx, todo.Add.With(todo.Todo{ID: id, Title: arg, Created: time.Now().UTC()}))
		return err
	}

	mutator, ok := map[string]mutate.Definition[string]{"done": todo.Finish, "vote": todo.Vote, "rm": todo.Remove}[command]
	if !ok || arg == "" {
		return errors.New(usage)
	}
	found, err := cache.View[todo.Todo](run).Find(ctx, query.Like("id", arg+"%").From(todo.Table))
	if err != nil {
		return err
	}
	if len(found) != 1 {
		return fmt.Errorf("%d todos have an ID that starts with %q", len(found), arg)
	}
	_, err = run.Mutate(ctx, mutator.With(found[0].ID))
	return err
}

// showTodos prints the list whenever it changes, here or on the server.
func showTodos(ctx context.Context, run *cache.Run) {
	for todos, err := range cache.View[todo.Todo](run).Watch(ctx, query.All().From(todo.Table).OrderBy("created")) {
		if err != nil {
			if ctx.Err() == nil {
				fmt.Println(err)
			}
			continue
		}
		list := fmt.Sprintf("\ntodos: %d\n", len(todos))
		for _, t := range todos {
			box := "[ ]"
			if t.Done {
				box = "[x]"
			}
			list += fmt.Sprintf("  %.5s %s +%d %q\n", t.ID, box, t.Votes, t.Title)
		}
		fmt.Print(list)
	}
}

// showStatus prints how syncing stands, and each edit that has been rolled back.
func showStatus(ctx context.Context, db *cache.DB, run *cache.Run) {
	for shown := ""; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		status, statusErr := run.Status(ctx)
		outbox, err := db.Mutations(ctx, collection)
		if statusErr != nil || err != nil {
			continue
		}
		waiting := 0
		for _, m := range outbox {
			if m.State == cache.Pending || m.State == cache.Accepted {
				waiting++
				continue
			}
			fmt.Printf("%s: %s %s: %s\n", m.State, m.Name, m.Args, m.Reason)
			_ = db.Discard(ctx, m.ID) // if this fails, it is shown again
		}
		if line := fmt.Sprintf("(%s, %d waiting)", status.State, waiting); line != shown {
			fmt.Println(line)
			shown = line
		}
	}
}

// flush gives the last edits a moment to be confirmed. Any that are not go at the next start.
func flush(ctx context.Context, run *cache.Run) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_ = run.WaitAllConfirmed(ctx)
}
