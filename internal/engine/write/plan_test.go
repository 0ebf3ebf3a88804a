package write

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

const testLease = 10 * time.Second

type scene struct {
	r rules
	m memory
	s look
}

// newScene is a leader with one mutation to push.
func newScene() scene {
	return scene{
		r: rules{route: groupPusher, lease: testLease, mode: source.Eager},
		s: look{
			now: noon, claimID: "me", lead: lead{"g", 1}, state: store.State{Leader: "me"}, chaseAt: wall.Never(),
			box: outbox.Box{Name: "group"}, batch: []outbox.Mutation{{ID: 1, Client: "c"}},
		},
	}
}

func TestWhatTheSenderDoesNext(t *testing.T) {
	type edit func(*scene)
	var (
		empty    edit = func(c *scene) { c.s.batch = nil }
		backsOff edit = func(c *scene) { c.m.backoff = retry.Backoff{}.AtLeast(noon, time.Second) }
		told     edit = func(c *scene) { c.m.pause = retry.Backoff{}.AtLeast(noon, time.Minute) }
		ticket   edit = func(c *scene) { c.s.state.Asked++ }
		follows  edit = func(c *scene) { c.s.state.Leader = "other" }
		single   edit = func(c *scene) { c.r.route = onePusher }
		calls    edit = func(c *scene) { c.r.route = appCall }
		stale    edit = func(c *scene) { c.s.rebasing = true }
		rival    edit = func(c *scene) { c.s.rival.PhysicalID, c.s.box.Lease = "g", wall.At(noon.Add(3*time.Second)) }
	)
	now, never := decision{send, wall.Never()}, decision{wait, wall.Never()}
	in := func(d time.Duration) decision { return decision{wait, noon.Add(d)} }
	for name, c := range map[string]struct {
		edits []edit
		want  decision
	}{
		"a leader sends at once":                {nil, now},
		"an empty outbox sleeps":                {[]edit{empty}, never},
		"until a proof is due":                  {[]edit{empty, func(c *scene) { c.s.chaseAt = noon.Add(time.Second) }}, in(time.Second)},
		"an overdue proof comes first":          {[]edit{func(c *scene) { c.s.chaseAt = noon }}, decision{act: chase}},
		"a newer version's mutation waits":      {[]edit{func(c *scene) { c.s.batch[0].SchemaVersion = 1 }}, never},
		"a failure is sat out":                  {[]edit{backsOff}, in(time.Second)},
		"unless someone waits":                  {[]edit{backsOff, ticket}, now},
		"or the source is back":                 {[]edit{backsOff, func(c *scene) { c.m.offline = true }}, now},
		"but not while it is still away":        {[]edit{backsOff, func(c *scene) { c.m.offline, c.s.state.Failure = true, "down" }}, in(time.Second)},
		"nothing cuts the server's pause short": {[]edit{told, ticket}, in(time.Minute)},
		"a follower waits for a lease":          {[]edit{follows}, in(testLease)},
		"and then steps in":                     {[]edit{follows, func(c *scene) { c.m.waiting = wall.At(noon.Add(-testLease)) }}, now},
		"or goes on if it is the sender":        {[]edit{follows, func(c *scene) { c.s.box.Sender = "me" }}, now},
		"a rival's lease is kept":               {[]edit{follows, rival}, in(3 * time.Second)},
		"but a new leader takes it":             {[]edit{rival}, now},
		"only once":                             {[]edit{rival, func(c *scene) { c.m.heldIn = c.s.lead }}, in(3 * time.Second)},
		"a lease from the future is rewound": {[]edit{follows, rival, func(c *scene) {
			c.m.looked, c.s.box.Lease = noon.Add(time.Hour), wall.At(noon.Add(time.Hour))
		}}, decision{act: rewind}},
		"a call waits for its rebase":             {[]edit{calls, stale}, never},
		"a push does not":                         {[]edit{stale}, now},
		"a push waits for a progressive load":     {[]edit{func(c *scene) { c.r.mode = source.Progressive }}, never},
		"without groups a client is introduced":   {[]edit{single}, decision{introduce, wall.Never()}},
		"after the one before it is confirmed":    {[]edit{single, func(c *scene) { c.s.awaiting = true }}, never},
		"and waits for a pull":                    {[]edit{single, func(c *scene) { c.s.box.Sending, c.s.box.Unheard = "c", 1 }}, never},
		"and is then sent":                        {[]edit{single, func(c *scene) { c.s.box.Sending, c.s.awaiting = "c", true }}, now},
		"a client from format 1 waits for it too": {[]edit{func(c *scene) { c.s.batch[0].Client = "group" }}, decision{introduce, wall.Never()}},
	} {
		scene := newScene()
		for _, edit := range c.edits {
			edit(&scene)
		}
		if got, _ := scene.r.decide(scene.m, scene.s); got.act != c.want.act || !got.until.Equal(c.want.until) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestWhatTheSenderMakesOfAFailure(t *testing.T) {
	tooLarge := &source.HTTPError{Status: http.StatusRequestEntityTooLarge}
	four, one, void := make([]outbox.Mutation, 4), make([]outbox.Mutation, 1), []outbox.Mutation{{Void: true}}
	for name, c := range map[string]struct {
		route  route
		batch  []outbox.Mutation
		cause  error
		want   remedy
		most   int
		pauses bool
	}{
		"a large batch":         {groupPusher, four, tooLarge, halve, 2, false},
		"a bad mutation in one": {onePusher, four, source.ErrBadMutation, halve, 2, false},
		"a large mutation":      {groupPusher, one, tooLarge, waive, 0, false},
		"a void one":            {groupPusher, void, tooLarge, report, 0, true},
		"an idle upload":        {groupPusher, four, fmt.Errorf("push: %w", os.ErrDeadlineExceeded), report, 2, true},
		"a client's timeout":    {groupPusher, four, context.DeadlineExceeded, report, 2, true},
		"a gateway's timeout":   {groupPusher, four, &source.HTTPError{Status: http.StatusGatewayTimeout}, report, 2, true},
		"a refused connection":  {groupPusher, four, errors.New("refused"), report, 0, true},
		"a forgotten client":    {groupPusher, one, source.ErrForgotten, forget, 0, true},
		"the same from a call":  {appCall, one, source.ErrForgotten, report, 0, true},
	} {
		got, m := rules{route: c.route}.failed(memory{}, c.batch, c.cause, noon)
		if pauses := m.backoff.Due(noon).After(noon); got != c.want || m.most != c.most || pauses != c.pauses {
			t.Errorf("%s: got remedy %d, batches of %d, pause %t", name, got, m.most, pauses)
		}
	}
	if _, m := (rules{route: appCall}).failed(memory{}, one, errHung, noon); m.patience() != 2*firstPatience {
		t.Errorf("after a hang a call gets %v", m.patience())
	}
}

func TestWhichProofAReceiptNames(t *testing.T) {
	match := func(source.Change) bool { return true }
	for _, c := range []struct {
		receipt  source.Receipt
		confirms bool
		want     outbox.Proof
	}{
		{source.Receipt{}, false, outbox.ByFetch},
		{source.Receipt{Match: match}, false, outbox.ByMatch},
		{source.Receipt{Transaction: 7, Match: match}, false, outbox.ByTransaction},
		{source.Receipt{Transaction: 7}, true, outbox.ByFetch},
	} {
		if got := proofOf(c.receipt, source.Info{Confirms: c.confirms}); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestWhenARebaseHoldsThePullsBack(t *testing.T) {
	for _, c := range []struct {
		p    pass
		want bool
	}{
		{pass{overtaken: maxOvertaken - 1}, false},
		{pass{overtaken: maxOvertaken}, true},
		{pass{overtaken: maxOvertaken, heldAt: wall.At(noon)}, false},
		{pass{overtaken: maxOvertaken, heldAt: wall.At(noon.Add(-store.HoldFor / 2))}, true},
	} {
		if got := c.p.wantsHold(noon); got != c.want {
			t.Errorf("overtaken %d times, and held at %v: got %t", c.p.overtaken, c.p.heldAt, got)
		}
	}
}
