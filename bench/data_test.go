package bench

import (
	"context"
	"fmt"
	"iter"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source/poll"
)

// A task is about 210 bytes as JSON.
type task struct {
	ID        string `json:"id"`
	ProjectID int    `json:"project_id"`
	Title     string `json:"title"`
	Status    string `json:"status"`
	Priority  int    `json:"priority"`
	UpdatedAt int64  `json:"updated_at"`
	Body      string `json:"body"`
}

var (
	statuses = [...]string{"open", "active", "review", "closed"}
	letters  = strings.Repeat("abcdefghijklmnopqrstuvwxyz ", 4)
)

// taskOf returns row i of a data set. Keys come in random order, and a project has 100 rows.
func taskOf(i, rows, revision int) task {
	return task{
		ID:        fmt.Sprintf("t-%08x", uint32(i)*2654435761),
		ProjectID: i % (rows / 100),
		Title:     fmt.Sprintf("Task %d revision %d", i, revision),
		Status:    statuses[(i+revision)%4],
		Priority:  (i + revision) % 5,
		UpdatedAt: 1700000000000 + int64(i)*1000 + int64(revision),
		Body:      letters[i%27 : i%27+72],
	}
}

func tasks(rows, revision int) poll.Func[task] {
	return poll.Func[task]{Name: "tasks", Key: []string{"id"}, Every: time.Hour, Stream: func(context.Context) iter.Seq2[task, error] {
		return func(yield func(task, error) bool) {
			for i := range rows {
				if !yield(taskOf(i, rows, revision), nil) {
					return
				}
			}
		}
	}}
}

// syncTasks brings the file at path to a revision of the data set, by a reset if asked.
func syncTasks(ctx context.Context, path string, rows, revision int, reset bool) error {
	db, err := cache.Open(ctx, path)
	if err != nil {
		return err
	}
	defer db.Close()
	options := []cache.Option{cache.Index("project_id")}
	if reset {
		options = append(options, cache.MaxAge(time.Hour))
	}
	run, err := db.Sync(ctx, "tasks", tasks(rows, revision), options...)
	if err != nil {
		return err
	}
	if reset {
		err = run.Resync(ctx)
	} else {
		err = run.WaitSynced(ctx)
	}
	if err != nil {
		return err
	}
	last := taskOf(rows-1, rows, revision)
	if got, err := cache.View[task](run).Get(ctx, last.ID); err != nil || got != last {
		return fmt.Errorf("the last row is %+v, not %+v: %w", got, last, err)
	}
	return nil
}

func newPath(tb testing.TB) string { return filepath.Join(tb.TempDir(), "bench.db") }

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
