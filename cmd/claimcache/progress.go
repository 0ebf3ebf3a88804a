package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"github.com/claimcache/claimcache/cache"
)

// A progress reports on a run to stderr: each event on a line of its own and, on a
// terminal, how the run stands on a line that it rewrites.
type progress struct {
	name     string
	terminal bool
	began    time.Time
	width    int       // of the rewritten line
	failure  string    // the last one reported
	retryAt  time.Time // the end of the last wait reported
}

func newProgress(name string) *progress {
	return &progress{name: name, terminal: isTerminal(os.Stderr), began: time.Now()}
}

func (p *progress) show(status cache.Status) {
	switch {
	case time.Until(status.RetryAt) > 0:
		p.waiting(status)
	case status.State == cache.Offline && stalledBy(status).Error() != p.failure:
		p.failure = stalledBy(status).Error()
		p.event("will try again: %s", p.failure)
	case status.State == cache.Live && p.failure != "":
		p.failure = ""
		p.event("the source is back")
	}
	if !p.terminal {
		return
	}
	line := fmt.Sprintf("%s: %s, %s", printable(p.name), status.State, count(status.Rows, "row"))
	if n := max(status.Received, status.Staged); n > 0 {
		line += fmt.Sprintf(", %s received", humanize.Comma(n))
	}
	if columns, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && columns > 0 {
		line = fmt.Sprintf("%.*s", columns-1, line) // a line that wraps cannot be rewritten
	}
	fmt.Fprintf(os.Stderr, "\r%-*s", p.width, line)
	p.width = max(p.width, len([]rune(line)))
}

// waiting reports a wait that the server has asked for, once.
func (p *progress) waiting(status cache.Status) {
	if status.RetryAt.Equal(p.retryAt) {
		return
	}
	p.retryAt = status.RetryAt
	text := fmt.Sprintf("waiting until %s, as the server asked", status.RetryAt.Local().Format(time.TimeOnly))
	if status.Err != nil {
		p.failure = status.Err.Error()
		text += ": " + p.failure
	}
	p.event("%s", text)
}

func (p *progress) synced(status cache.Status) {
	p.failure = ""
	p.event("up to date: %s, in %v", summary(status), time.Since(p.began).Round(time.Millisecond))
	if status.Stranded > 0 {
		p.event("not sending %s made for another server or user; see claimcache outbox list", count(int64(status.Stranded), "mutation"))
	}
}

func summary(status cache.Status) string {
	written := humanize.Comma(status.Written) + " written"
	switch {
	case status.State == cache.Recovering || errors.Is(status.Err, cache.ErrExpired):
		return written // without a claim the rows cannot be counted
	case !status.Leader && status.Written == 0:
		written = "synced by another process"
	}
	return count(status.Rows, "row") + ", " + written
}

func (p *progress) event(format string, args ...any) {
	p.clear()
	note("%s: %s", p.name, fmt.Sprintf(format, args...))
}

func (p *progress) clear() {
	if p.width > 0 {
		fmt.Fprintf(os.Stderr, "\r%*s\r", p.width, "")
		p.width = 0
	}
}

// A stall measures the time without progress. An attempt that gets no further than
// an earlier one is no progress, or a source that always fails halfway would never
// time out. A wait that the server has asked for does not count.
type stall struct {
	since, confirmed time.Time
	looked           time.Time // when the status was last observed
	failure          error     // the last one seen; each failed attempt has a new value
	recoveries       int64     // the count at the last look; a recovery also begins a new attempt
	base, last       int64     // what had been received when this attempt began, and at the last look
	received, staged int64     // the most in any attempt
}

func (s *stall) observe(status cache.Status, now time.Time) time.Duration {
	if status.RetryAt.After(now) && !s.looked.IsZero() {
		s.since = s.since.Add(now.Sub(s.looked))
	}
	s.looked = now
	if !status.ConfirmedAt.Equal(s.confirmed) {
		// The source has confirmed the copy, but by a pass that began too early for this wait. That is
		// progress, and the next pass stages its rows from nothing.
		s.since, s.confirmed, s.staged = now, status.ConfirmedAt, 0
	}
	if status.Err != s.failure || status.Recoveries != s.recoveries { //nolint:errorlint // it asks whether this is a new failure, not of what kind
		s.failure, s.recoveries, s.base = status.Err, status.Recoveries, status.Received
	}
	// The count has fallen, so another run has taken the lead and counts from its own start.
	if status.Received < s.last {
		s.base, s.received = status.Received, 0
	}
	s.last = status.Received
	if received := status.Received - s.base; received > s.received || status.Staged > s.staged {
		s.since, s.received, s.staged = now, max(received, s.received), max(status.Staged, s.staged)
	}
	return now.Sub(s.since)
}
