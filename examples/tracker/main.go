// Tracker is an issue tracker for the terminal. Once it has synced, it works with or without its server.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"iter"
	"log"
	"os"
	"strings"
	"sync"
	"unicode"

	"golang.org/x/term"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/pushpull"
)

const (
	table = "issues"
	page  = 15
	help  = "Type to search. Tab: next label. Enter: more. Ctrl-X: close the first issue shown. Ctrl-C: quit."
)

type issue struct {
	ID      string   `json:"id"`
	Title   string   `json:"title"`
	Status  string   `json:"status"`
	Labels  []string `json:"labels"`
	Unsaved bool     `json:"unsaved"` // set by Marked, and never stored
}

type column struct {
	Status string `json:"status"`
	N      int    `json:"n"`
}

func main() {
	path := flag.String("db", "tracker.db", "the cache file")
	url := flag.String("server", "http://127.0.0.1:8080", "the server's URL")
	flag.Parse()
	before, err := term.MakeRaw(int(os.Stdin.Fd())) // so that each key arrives at once
	if err == nil {
		err = track(context.Background(), *path, *url, os.Stdin, os.Stdout)
		_ = term.Restore(int(os.Stdin.Fd()), before) // the program ends either way
	}
	if err != nil {
		log.Fatal(err)
	}
}

func track(ctx context.Context, path, url string, in io.Reader, out io.Writer) error {
	db, err := cache.Open(ctx, path)
	if err != nil {
		return err
	}
	defer db.Close()
	byTitle := query.Fold("title")
	run, err := db.Sync(ctx, "tracker", pushpull.Server{URL: url},
		cache.Index(byTitle), cache.Index(query.Each("labels"), byTitle), cache.Index(query.Words("title", "body")))
	if err != nil {
		return err
	}
	s := &screen{out: out}
	s.update(func() { s.note = "Loading…" })
	stopBoard := follow(ctx, s, &s.board, func(ctx context.Context) iter.Seq2[[]column, error] {
		return cache.View[column](run).From(table).Watch(ctx, query.All().GroupBy("status").Count("n").OrderBy("status"))
	})
	defer stopBoard()

	issues, keys := cache.View[issue](run).From(table).Marked("unsaved"), bufio.NewReader(in)
	labels, typed := []string{"", "bug", "docs", "speed"}, []rune{}
	for {
		q := query.Search(string(typed), "title", "body").OrderBy(byTitle)
		if labels[0] != "" {
			q = q.Where(query.Contains("labels", labels[0]))
		}
		s.update(func() { s.filter, s.list = fmt.Sprintf("search %q, label %q", string(typed), labels[0]), nil })
		window := issues.Window(q.Limit(page))
		stopList := follow(ctx, s, &s.list, window.Watch)
		key, err := nextEdit(ctx, keys, s, run, window)
		stopList()
		switch {
		case errors.Is(err, io.EOF) || key == ctrlC:
			return nil
		case err != nil:
			return err
		case key == '\t':
			labels = append(labels[1:], labels[0])
		case key == backspace:
			typed = typed[:max(len(typed)-1, 0)]
		case unicode.IsPrint(key):
			typed = append(typed, key)
		}
	}
}

const ctrlC, ctrlX, enter, backspace = 0x03, 0x18, '\r', 0x7f

// nextEdit handles the keys that keep the query as it is, and returns the first other one.
func nextEdit(ctx context.Context, keys *bufio.Reader, s *screen, run *cache.Run, window *cache.Window[issue]) (rune, error) {
	for limit := page; ; {
		key, _, err := keys.ReadRune()
		switch key {
		case enter:
			limit += page
			err = window.Move(0, limit)
		case ctrlX:
			if shown := s.shown(); len(shown) > 0 {
				_, err = run.Mutate(ctx, mutate.Update(table, shown[0].ID, map[string]string{"status": "closed"}))
			}
		default:
			return key, err
		}
		if err != nil {
			return 0, err
		}
	}
}

// follow keeps a part of the screen equal to a live query, until it is stopped.
func follow[T any](ctx context.Context, s *screen, part *[]T, watch func(context.Context) iter.Seq2[[]T, error]) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	following.Go(func() {
		for rows, err := range watch(ctx) {
			if err == nil {
				s.update(func() { *part, s.note = rows, help })
			} else if ctx.Err() == nil {
				s.update(func() { s.note = fmt.Sprintf("%q", err) })
			}
		}
	})
	return func() { cancel(); following.Wait() }
}

type screen struct {
	mu           sync.Mutex
	out          io.Writer
	board        []column
	list         []issue
	filter, note string
}

func lastPage(list []issue) []issue { return list[max(len(list)-page, 0):] }

func (s *screen) shown() []issue {
	s.mu.Lock()
	defer s.mu.Unlock()
	return lastPage(s.list)
}

// update makes a change, and draws the screen again.
func (s *screen) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	var text strings.Builder
	for _, c := range s.board {
		fmt.Fprintf(&text, "%q %d  ", c.Status, c.N)
	}
	fmt.Fprintf(&text, "\r\n%s: %d loaded\r\n", s.filter, len(s.list))
	for _, i := range lastPage(s.list) {
		mark := " "
		if i.Unsaved {
			mark = "*"
		}
		fmt.Fprintf(&text, "%s %-9q %q %q\r\n", mark, i.Status, i.Title, i.Labels) // quoted, since rows may hold control codes
	}
	fmt.Fprintf(s.out, "\x1b[H\x1b[2J%s%s\r\n", &text, s.note)
}
