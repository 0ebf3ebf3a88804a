package spec

import (
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/source"
)

// An action is how the engine takes the spec's action of the same name.
type action struct {
	arity  int // 0 for the world's, 1 for a run's, 2 with a key
	weight int // how often a recording picks it
	// possible says whether a run would try it. Whether it succeeds is up to the engine.
	possible func(*world, call) bool
	take     func(*world, call) error
}

var actions = map[string]action{
	"Tick":       {0, 6, always, (*world).tick},
	"Rewind":     {0, 4, canRewind, (*world).rewind},
	"Change":     {0, 1, always, func(*world, call) error { return nil }}, // the engine cannot tell
	"Reclaim":    {0, 3, always, (*world).reclaim},
	"Open":       {1, 6, canOpen, (*world).open},
	"Reopen":     {1, 4, distrusted, (*world).reopen},
	"Rotate":     {1, 1, up, (*world).rotate},
	"Renew":      {1, 2, up, (*world).renew},
	"Release":    {1, 1, up, (*world).release},
	"Crash":      {1, 1, up, (*world).crash},
	"Recover":    {1, 3, canRecover, (*world).recover},
	"Lead":       {1, 5, up, (*world).lead},
	"Resign":     {1, 1, believes, (*world).resign},
	"Commit":     {2, 2, believes, (*world).commit},
	"Distrust":   {1, 1, believes, (*world).distrust},
	"BeginReset": {1, 2, canBeginReset, (*world).beginReset},
	"Stage":      {2, 3, resetting, (*world).stage},
	"Swap":       {1, 4, resetting, (*world).swap},
	"Demand":     {2, 2, canDemand, (*world).demand},
	"Fetch":      {2, 8, canFetch, (*world).fetch},
	"Settle":     {1, 6, fetching, (*world).settle},
	"Approach":   {1, 6, canApproach, (*world).approach},
	"Ask":        {1, 20, canAsk, (*world).ask},
	"Pull":       {1, 20, canPull, (*world).pull},
	"Adopt":      {1, 20, canAdopt, (*world).adopt},
	"BeginRead":  {1, 2, canBeginRead, (*world).beginRead},
	"EndRead":    {1, 2, reading, (*world).endRead},
	"Notify":     {1, 4, canNotify, (*world).notify},
	"Deliver":    {1, 2, notified, (*world).deliver},
}

func always(*world, call) bool            { return true }
func up(w *world, c call) bool            { return w.runs[c.Run].up() }
func believes(w *world, c call) bool      { return w.runs[c.Run].believes() }
func resetting(w *world, c call) bool     { return w.runs[c.Run].reset != nil }
func fetching(w *world, c call) bool      { return w.runs[c.Run].fetch != nil }
func reading(w *world, c call) bool       { return w.runs[c.Run].read != nil }
func notified(w *world, c call) bool      { return w.runs[c.Run].inbox != nil }
func canRewind(w *world, _ call) bool     { return w.ticked }
func canRecover(w *world, c call) bool    { return up(w, c) && !w.now.hasLiveClaim(c.Run) }
func canBeginReset(w *world, c call) bool { return believes(w, c) && !resetting(w, c) }
func canBeginRead(w *world, c call) bool  { return up(w, c) && !reading(w, c) }

func distrusted(w *world, c call) bool {
	return up(w, c) && w.now.boundTo(c.Run).Evidence == string(generation.Incompatible)
}

func canOpen(w *world, c call) bool {
	return !up(w, c) && w.now.own(c.Run).Gen == 0 && w.now.back(c.Run).Gen == 0
}

func canDemand(w *world, c call) bool {
	return w.mode == source.OnDemand && up(w, c) && !w.now.own(c.Run).Demands.has(c.Key)
}

func canFetch(w *world, c call) bool {
	if !believes(w, c) || fetching(w, c) || resetting(w, c) {
		return false
	}
	g := w.now.boundTo(c.Run)
	return w.now.demanded(g.ID).has(c.Key) && !g.Settled.has(c.Key)
}

func canPull(w *world, c call) bool {
	return believes(w, c) && !fetching(w, c) && !resetting(w, c) && w.now.boundTo(c.Run).Asked > w.now.boundTo(c.Run).Served
}

func canAsk(w *world, c call) bool {
	return up(w, c) && w.now.hasLiveClaim(c.Run) && w.now.back(c.Run).Left > 0 && w.runs[c.Run].ticket == 0
}

func canApproach(w *world, c call) bool {
	return w.mode == source.OnDemand && up(w, c) && w.now.hasLiveClaim(c.Run) &&
		w.now.handle(c.Run).Gen != w.now.Head && w.now.back(c.Run).Left == 0
}

func canAdopt(w *world, c call) bool {
	back := w.now.back(c.Run)
	if ticket := w.runs[c.Run].ticket; ticket == 0 || back.Left == 0 || w.now.gen(back.Gen).Served < ticket {
		return false
	}
	answered := w.runs[c.Run].wants & w.now.boundTo(c.Run).Settled
	return answered&^w.now.gen(back.Gen).Settled == 0
}

func canNotify(w *world, c call) bool {
	return up(w, c) && !notified(w, c) && w.now.boundTo(c.Run).Version > w.now.handle(c.Run).Seen
}
