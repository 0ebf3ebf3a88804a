//go:build linux || darwin

package faults

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/oracle/internal/history"
)

// A round has writers race on the server under one fault. All start from the same revisions.
type round struct {
	fault
	Writers [][]attempt
}

type attempt struct{ Do, Key string }

func TestConditionalWrites(t *testing.T) {
	t.Parallel()
	if racetest.Short() {
		t.Skip("it starts many processes, and TestOneScript stands in for it")
	}
	menu := around(each([]string{"fail", "kill"}, "server-row-commit"))
	attempts := rapid.Custom(func(t *rapid.T) attempt {
		return attempt{rapid.SampledFrom([]string{"put", "delete", "get"}).Draw(t, "do"), rapid.SampledFrom([]string{"x", "y"}).Draw(t, "key")}
	})
	rounds := rapid.Custom(func(t *rapid.T) round {
		return round{rapid.SampledFrom(menu).Draw(t, "fault"), rapid.SliceOfN(rapid.SliceOfN(attempts, 1, 8), 2, 4).Draw(t, "writers")}
	})
	p := campaign.Property[[]round]{
		Name: "faults.conditional-writes", Seed: 1, Runs: 2, Fixed: [][]round{nil},
		Generate: rapid.SliceOfN(rounds, 1, 4),
		Reach:    campaign.Reach{Fixed: 1, States: []campaign.State{{Name: "conflict", Min: 2}, {Name: "tombstone", Min: 1}, {Name: "unknown outcome", Min: 2}}},
		Check:    func(c *campaign.T, rounds []round) error { return race(c, newWorld(logTo(c, t)), rounds) },
	}
	life := []attempt{{"put", "x"}, {"get", "x"}, {"delete", "x"}, {"put", "y"}, {"put", "x"}, {"delete", "y"}, {"get", "y"}}
	for _, f := range menu {
		p.Fixed[0] = append(p.Fixed[0], round{f, [][]attempt{life, life, life[2:]}})
		p.Reach.States = append(p.Reach.States, campaign.State{Name: f.String(), Min: 1})
	}
	// With no rival on y, this writer is bound to leave a tombstone and read it.
	p.Fixed[0] = append(p.Fixed[0], round{menu[0], [][]attempt{life}})
	campaign.Run(t, p)
}

func race(t *campaign.T, w *world, rounds []round) error {
	w.start()
	var calls []history.Call
	var values atomic.Int64
	for i, r := range rounds {
		w.step = i
		// Whatever the schedule, these give the fault a write to strike, and later make a conflict.
		writers := append(slices.Repeat([][]attempt{{{"put", "x"}}}, 2), r.Writers...)
		in := w.set(r.fault, nil, 0, 0)
		calls = append(calls, w.race(writers, &values)...)
		w.heal()
		if in.Struck == 0 {
			return errors.New("the fault did not strike")
		}
		t.Visit(r.String())
		unhindered := w.race(writers, &values)
		// Any order explains calls that got no answer, so only a fault may excuse one.
		answered := slices.DeleteFunc(unhindered, func(c history.Call) bool { return c.Got == 0 })
		if made := len(slices.Concat(writers...)) + len(firstReads()); len(answered) != made {
			return campaign.Violated("Progress", "with no fault in the way, %d of %d calls were answered", len(answered), made)
		}
		calls = append(calls, answered...)
	}
	calls = append(calls, w.race(nil, &values)...)
	for _, c := range calls {
		t.Logf("%+v", c)
		switch {
		case c.Got == 0:
			t.Visit("unknown outcome")
		case c.Write && !c.Written:
			t.Visit("conflict")
		case c.Written && c.Value == 0:
			t.Visit("tombstone")
		}
	}
	return history.CheckCalls(calls, backstop)
}

func firstReads() []attempt { return []attempt{{"get", "x"}, {"get", "y"}} }

// race reads both keys, and then lets writers go at once. Each builds on the last revision that it saw.
func (w *world) race(writers [][]attempt, values *atomic.Int64) []history.Call {
	start := map[string]int64{}
	calls := w.attempt(firstReads(), start, values)
	if len(calls) != len(firstReads()) {
		w.Fatal("the server cannot be read")
	}
	results := make(chan []history.Call, len(writers))
	for _, attempts := range writers {
		go func() { results <- w.attempt(attempts, map[string]int64{"x": start["x"], "y": start["y"]}, values) }()
	}
	for looks := 0; len(results) < len(writers); looks++ {
		if w.look(); looks > int(backstop/pace) {
			w.Fatal("a writer hangs")
		}
	}
	for range writers {
		calls = append(calls, <-results...)
	}
	return calls
}

func (w *world) attempt(attempts []attempt, revisions map[string]int64, values *atomic.Int64) (calls []history.Call) {
	for _, a := range attempts {
		c := history.Call{Key: a.Key, Asked: w.stamp(), Write: a.Do != "get", Base: revisions[a.Key]}
		if a.Do == "put" {
			c.Value = int(values.Add(1))
		}
		err := w.call(strings.ToUpper(a.Do), &c)
		if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" || err != nil && !c.Write {
			continue // it had no effect
		}
		if err == nil {
			c.Got, revisions[a.Key] = w.stamp(), c.Now.Revision
		}
		calls = append(calls, c)
	}
	return calls
}

func (w *world) call(method string, c *history.Call) error {
	req, err := http.NewRequest(method, "http://server/user/row?raw=true&table=records&key="+c.Key, strings.NewReader(fmt.Sprintf(`{"n":%d}`, c.Value)))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("If-Match", fmt.Sprintf(`"%d"`, c.Base))
	resp, err := w.network.upstream.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusServiceUnavailable {
		return errors.New(resp.Status)
	}
	var record struct { // for a key that was never written, the body leaves it zero
		Revision int64
		Value    struct{ N int }
	}
	err = json.NewDecoder(resp.Body).Decode(&record)
	c.Written, c.Now = c.Write && resp.StatusCode == http.StatusOK, history.Record{Revision: record.Revision, Value: record.Value.N}
	return err
}
