package main

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"iter"
	"strconv"
	"time"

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

const (
	alphabet    = "abcdefghijklmnopqrstuvwxyz "
	letters     = alphabet + alphabet + alphabet + alphabet
	epoch       = 1_700_000_000_000
	projectRows = 100
	stride      = 7919 // a prime, so that pick visits no row twice
)

// A dataset is that many rows, the same as the peer's. Its keys come in random order.
type dataset int

func keyOf(i int) string {
	var hash [4]byte
	binary.BigEndian.PutUint32(hash[:], uint32(i)*2654435761)
	return "t-" + hex.EncodeToString(hash[:])
}

func (d dataset) projects() int { return int(d) / projectRows }

func (d dataset) pick(k int) int { return (k*stride + 13) % int(d) }

func (d dataset) row(i, revision int) task {
	return task{
		ID:        keyOf(i),
		ProjectID: i % d.projects(),
		Title:     "Task " + strconv.Itoa(i) + " revision " + strconv.Itoa(revision),
		Status:    [...]string{"open", "active", "review", "closed"}[(i+revision)%4],
		Priority:  (i + revision) % 5,
		UpdatedAt: epoch + int64(i)*1000 + int64(revision),
		Body:      letters[i%27 : i%27+72],
	}
}

// batches yields every row, size at a time. It reuses its slice.
func (d dataset) batches(revision, size int) iter.Seq[[]task] {
	return func(yield func([]task) bool) {
		batch := make([]task, 0, size)
		for i := range int(d) {
			if batch = append(batch, d.row(i, revision)); len(batch) == size || i+1 == int(d) {
				if !yield(batch) {
					return
				}
				batch = batch[:0]
			}
		}
	}
}

// source lists a revision of the data set.
func (d dataset) source(revision int) poll.Func[task] {
	return poll.Func[task]{Name: "tasks", Key: []string{"id"}, Every: time.Hour, Stream: func(context.Context) iter.Seq2[task, error] {
		return func(yield func(task, error) bool) {
			for i := range int(d) {
				if !yield(d.row(i, revision), nil) {
					return
				}
			}
		}
	}}
}
