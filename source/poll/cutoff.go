package poll

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// Some APIs give no total, and answer 404 for a page past the end. After a full page that is the
// only sign of the end, and a server that fails may give it too. So it counts only if the page
// after is not found either, a second look agrees, and no stored row has to go for it.

// A cutOff is a look that ended so, and that has lacked stored rows since some time.
type cutOff struct {
	rows  int // that it read
	since time.Time
}

func notFound(resp *http.Response) bool {
	return resp.StatusCode == http.StatusNotFound && resp.Header.Get("Retry-After") == ""
}

// endIfNothingFollows ends the look at a page that was not found. If a later one is, it returns failure.
func (p *pass) endIfNothingFollows(ctx context.Context, failure error) error {
	g, l := &p.conn.pager, &p.Look
	later := g.start + l.Pages + 1
	if g.OffsetParam != "" {
		later = g.start + l.Read + l.Largest
	}
	at, err := g.address(p.first(), position(strconv.Itoa(later)))
	if err != nil {
		return err
	}
	resp, err := p.ask(ctx, at, validator{})
	if err != nil {
		return err
	}
	_ = resp.Body.Close()
	if !notFound(resp) {
		return failure
	}
	l.cutOff = true
	return l.add(page{At: hashOf(l.At)})
}

// checkCutOff fails a pass whose absent rows may be on pages that the server has failed to serve.
// Once the list has ended at the same place for [longestDoubt], they count as deleted.
func (p *pass) checkCutOff(absent absence) error {
	c, now := p.conn, p.conn.clock.Now()
	if !p.Look.cutOff || absent.rows == 0 {
		c.cutOff = cutOff{}
		return nil
	}
	if c.cutOff.rows != p.Look.Read || now.Before(c.cutOff.since) {
		c.cutOff = cutOff{p.Look.Read, now}
	}
	if now.Sub(c.cutOff.since) >= longestDoubt {
		return nil
	}
	return fmt.Errorf("page %d was not found after a full one, so %d stored rows may be deleted or only out of reach; they leave if that "+
		"lasts an hour, or at once if Pages.Total (--total) or Pages.More (--more) can tell where the list ends", p.Look.Pages, absent.rows)
}
