package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/cache"
)

func statusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "status DB",
		Short:   "Show whether each collection is up to date, why not, and who holds what",
		Example: "  claimcache status app.db\n  claimcache status app.db --json",
		Args:    arguments("DB"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return reading(cmd.Context(), args[0], func(db *cache.DB) error {
				info, err := db.Inspect(cmd.Context())
				if err != nil {
					return err
				}
				out := newOutput()
				if !asJSON {
					statusPage{out, time.Now()}.file(args[0], info)
				} else if err := out.encode(info); err != nil {
					return err
				}
				return out.Flush()
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

// A statusPage writes a file's status for people.
type statusPage struct {
	w   io.Writer
	now time.Time
}

func (p statusPage) line(format string, args ...any) {
	fmt.Fprintln(p.w, printable(fmt.Sprintf(format, args...)))
}

func (p statusPage) item(label, format string, args ...any) {
	p.line("  %-10s %s", label, fmt.Sprintf(format, args...))
}

func (p statusPage) when(t time.Time) string {
	if t.IsZero() {
		return "never"
	}
	return fmt.Sprintf("%s (%s)", t.Local().Format(time.DateTime), p.ago(t))
}

func (p statusPage) ago(t time.Time) string { return humanize.RelTime(t, p.now, "ago", "from now") }

func (p statusPage) file(path string, info cache.FileInfo) {
	p.line("%s: %s, WAL %s, format %d, %s", path, size(info.Bytes), size(info.WALBytes), info.Format,
		count(int64(len(info.Generations)), "generation"))
	p.summary(info)
	for _, g := range info.Generations {
		p.line("")
		p.generation(g)
	}
	for _, o := range info.Outboxes {
		p.line("")
		p.outbox(o, info)
	}
}

func (p statusPage) outbox(o cache.OutboxInfo, info cache.FileInfo) {
	p.line("%s: outbox", o.Collection)
	if o.Scope != "" {
		p.item("scope", "%s", o.Scope)
	}
	p.item("source", "%s", o.Identity)
	p.item("mutations", "%d pending, %d accepted, %d refused, %d doubtful", o.Pending, o.Accepted, o.Refused, o.Doubtful)
	if o.Stranded && o.Pending+o.Accepted > 0 {
		p.item("waiting", "the collection is now synced from another server, so nothing sends these")
	}
	if !o.Oldest.IsZero() {
		p.item("oldest", "%s", p.when(o.Oldest))
	}
	for _, g := range info.Generations {
		for _, c := range g.Claims {
			if c.ID == o.Sender {
				p.item("sender", "process %d", c.PID)
			}
		}
	}
	if o.Failure != "" {
		p.item("failing", "%s", o.Failure)
	}
}

func (p statusPage) generation(g cache.GenerationInfo) {
	p.line("%s: generation %d, %s", g.Collection, g.Number, g.Role)
	if g.Scope != "" {
		p.item("scope", "%s", g.Scope)
	}
	p.item("source", "%s", g.Identity)
	p.item("copy", "%s, schema version %d, physical ID %s", g.Mode, g.SchemaVersion, g.PhysicalID)
	p.item("rows", "%s (%s), evidence %s, version %d", humanize.Comma(g.Rows), size(g.Bytes), g.Evidence, g.Version)
	if len(g.Tables) > 0 {
		p.item("tables", "%q", g.Tables)
	}
	if g.Staged > 0 {
		p.item("staged", "%s, not visible yet", count(g.Staged, "change"))
	}
	p.item("confirmed", "%s", p.when(g.ConfirmedAt))
	if g.Failure != "" {
		p.item("failing", "since %s: %s", p.when(g.FailingSince), g.Failure)
	}
	if !g.RetryAt.IsZero() {
		p.item("waiting", "until %s, as the server asked", p.when(g.RetryAt))
	}
	for _, c := range g.Claims {
		verb := "expired"
		if p.now.Before(c.Expiry) {
			verb = "expires"
		}
		p.item("claim", "%s, process %d, %s %s", c.ID, c.PID, verb, p.when(c.Expiry))
	}
	if pid, led := leaderOf(g); led {
		p.item("leader", "process %d, term %d, lease until %s", pid, g.Term, p.when(g.Lease))
	} else {
		p.item("leader", "none")
	}
	for _, s := range g.Subsets {
		state := "loading"
		if s.Settled {
			state = fmt.Sprintf("%s, loaded %s", size(s.Bytes), p.when(s.LoadedAt))
		}
		text, _ := json.Marshal(s.Query) // it was stored as JSON
		p.item("subset", "%s: %s, %s", text, count(int64(s.Demands), "demand"), cmp.Or(s.Failure, state))
	}
}
