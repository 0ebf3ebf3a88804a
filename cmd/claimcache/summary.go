package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/rivo/uniseg"

	"github.com/claimcache/claimcache/cache"
)

// summary writes one line for each generation: who holds it, and why it is stale if it is.
func (p statusPage) summary(info cache.FileInfo) {
	if len(info.Generations) == 0 {
		return
	}
	lines := [][]string{{"COLLECTION", "ROWS", "CONFIRMED", "HELD BY", "STATE"}}
	for _, g := range info.Generations {
		name, number, confirmed := g.Collection, "", "never"
		if g.Scope != "" {
			name += " (" + g.Scope + ")"
		}
		if slices.ContainsFunc(info.Generations, func(other cache.GenerationInfo) bool {
			return other.Number != g.Number && other.Collection == g.Collection && other.Scope == g.Scope
		}) {
			number = fmt.Sprint(" #", g.Number)
		}
		if !g.ConfirmedAt.IsZero() {
			confirmed = p.ago(g.ConfirmedAt)
		}
		lines = append(lines, []string{clip(printable(name)) + number, humanize.Comma(g.Rows), confirmed, p.holders(g), p.verdict(g) + unsent(g, info.Outboxes)})
	}
	widths := make([]int, len(lines[0]))
	for _, cells := range lines {
		for i, cell := range cells {
			widths[i] = max(widths[i], uniseg.StringWidth(cell))
		}
	}
	p.line("")
	for _, cells := range lines {
		p.line("%s", align(cells, widths))
	}
}

// holders names the processes that have a live claim.
func (p statusPage) holders(g cache.GenerationInfo) string {
	var pids []string
	for _, c := range g.Claims {
		if pid := strconv.Itoa(c.PID); p.now.Before(c.Expiry) && !slices.Contains(pids, pid) {
			pids = append(pids, pid)
		}
	}
	if len(pids) == 0 {
		return "nobody"
	}
	return "pid " + strings.Join(pids, ", ")
}

func leaderOf(g cache.GenerationInfo) (pid int, led bool) {
	i := slices.IndexFunc(g.Claims, func(c cache.ClaimInfo) bool { return c.Leader })
	if i < 0 {
		return 0, false
	}
	return g.Claims[i].PID, true
}

func (p statusPage) verdict(g cache.GenerationInfo) string {
	pid, led := leaderOf(g)
	stale := "stale"
	if g.Evidence == cache.Unknown && g.Version == 0 {
		stale = "not ready"
	}
	var why string
	switch {
	case g.Role != cache.Head && p.holders(g) == "nobody":
		return string(g.Role) + ": it is about to be reclaimed"
	case g.Evidence == cache.Incompatible:
		why = "its rows cannot be trusted, so the next sync loads them anew"
	case g.Permanent:
		why = "retrying cannot mend this: " + g.Failure
	case !led && g.Failure != "":
		why = "nothing is syncing, and the last attempt failed: " + g.Failure
	case !led && g.Resync:
		why = "nothing is syncing; the next sync fetches everything again"
	case !led:
		why = "nothing is syncing"
	case !p.now.Before(g.Lease):
		why = fmt.Sprintf("pid %d leads but may be frozen; its lease ended %s", pid, p.ago(g.Lease))
	case !g.RetryAt.IsZero():
		why = fmt.Sprintf("pid %d waits until %s, as the server asked", pid, p.when(g.RetryAt))
	case g.Failure != "":
		why = fmt.Sprintf("pid %d is retrying a failure that began %s: %s", pid, p.ago(g.FailingSince), g.Failure)
	case stale != "stale" || g.Resync || g.Staged > 0:
		return fmt.Sprintf("loading: pid %d leads, and has staged %s", pid, count(g.Staged, "change"))
	default:
		return fmt.Sprintf("syncing: pid %d leads", pid)
	}
	return stale + ": " + why
}

// unsent sums up the outbox that a generation shows, and those of its collection that are stranded.
func unsent(g cache.GenerationInfo, outboxes []cache.OutboxInfo) (text string) {
	for _, o := range outboxes {
		if o.Collection != g.Collection || o.Scope != g.Scope {
			continue
		}
		if o.Identity != g.Server {
			if n := o.Pending + o.Accepted; o.Stranded && n > 0 {
				text += "; " + count(int64(n), "mutation") + " waiting for another server"
			}
			continue
		}
		if n := o.Pending + o.Accepted; n > 0 {
			text += "; " + count(int64(n), "mutation") + " unconfirmed"
		}
		if n := o.Refused + o.Doubtful; n > 0 {
			text += "; " + count(int64(n), "mutation") + " refused or doubtful"
		}
		if o.Failure != "" {
			text += "; sending fails: " + o.Failure
		}
	}
	return text
}

// headsOf returns a collection's heads, of which it has one for each fingerprint.
func headsOf(info cache.FileInfo, collection, scope string) []cache.GenerationInfo {
	return slices.DeleteFunc(slices.Clone(info.Generations), func(g cache.GenerationInfo) bool {
		return g.Collection != collection || g.Scope != scope || g.Role != cache.Head
	})
}
