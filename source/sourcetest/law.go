package sourcetest

import (
	"fmt"
	"slices"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/source"
)

// A law is a grammar of histories: each is one of its scenes, filled in at random.
type law struct {
	name, propertyName string
	scenes             []scene
}

func laws() []law {
	return []law{
		{"AppliedSettlement", "source.applied-settlement", settlementScenes()},
		{"Cancellation", "source.cancellation", cancellationScenes()},
		{"Readiness", "source.readiness", readinessScenes()},
		{"Freshness", "source.freshness", freshnessScenes()},
		{"AtomicReset", "source.atomic-reset", resetScenes()},
		{"UnloadOwnership", "source.unload-ownership", ownershipScenes()},
		{"CleanRestart", "source.clean-restart", restartScenes()},
		{"ConfirmAfterApply", "source.confirm-after-apply", confirmScenes()},
		{"SubsetsApart", "source.subsets-apart", apartScenes()},
		{"WholeWindow", "source.whole-window", windowScenes()},
	}
}

// A scene is one order of events.
type scene struct {
	name  string
	mode  source.Mode // if it is for only one
	needs []Capability
	// restricts says that it needs [Harness.Restricts].
	restricts bool
	// stages lists where it may hold a request. With any, it needs [Holds].
	stages []stage
	// play calls world.arrived once the situation that the scene is named for has come about.
	play func(*world)
}

func everyStage() []stage { return []stage{beforeRequest, beforeResponse, midBody} }

// A history is a scene with its blanks filled in.
type history struct {
	Scene  string
	Shapes []shape // that are watched, in the order that they are opened
	Stage  stage   // where requests are held
	Passes int     // how many holds are let through before the scene acts
	// The server changes by Before ahead of the scene, and by During at its critical moment.
	Before, During []change
}

// A change puts a row, or deletes it if it exists and Delete is set.
type change struct {
	Num, Group, Pos, Parent int
	Delete                  bool `json:",omitempty"`
}

const maxNum = 11

// scenesFor returns the scenes that h plays, and how many are for its mode.
func (l law) scenesFor(h Harness) (played []scene, inMode int) {
	for _, s := range l.scenes {
		if s.mode != "" && s.mode != h.Mode {
			continue
		}
		inMode++
		if s.restricts && !h.Restricts {
			continue
		}
		if (s.stages == nil || h.has(Holds)) && !slices.ContainsFunc(s.needs, func(c Capability) bool { return !h.has(c) }) {
			played = append(played, s)
		}
	}
	return played, inMode
}

func (s scene) state(at stage) string {
	if s.stages == nil {
		return s.name
	}
	return fmt.Sprintf("%s (%v)", s.name, at)
}

func (s scene) stageChoices() []stage {
	if s.stages == nil {
		return []stage{nowhere}
	}
	return s.stages
}

// fixed returns a history for each scene at each of its stages, seen in all shapes.
func fixed(scenes []scene) (all []history, reach campaign.Reach) {
	for _, s := range scenes {
		for _, at := range s.stageChoices() {
			reach.States = append(reach.States, campaign.State{Name: s.state(at), Min: 1})
			all = append(all, history{Scene: s.name, Shapes: shapes(), Stage: at, During: []change{
				{Num: hot, Group: 1, Pos: 2, Parent: 3}, {Num: 10, Group: 2, Pos: 0, Parent: 4}, {Num: 7, Delete: true},
			}})
		}
	}
	for _, s := range shapes() {
		reach.States = append(reach.States, campaign.State{Name: string(s), Min: 1})
	}
	reach.Fixed = len(all)
	return all, reach
}

// shortened keeps one stage of each scene.
func shortened(scenes []scene) []scene {
	for i, s := range scenes {
		if s.stages != nil {
			scenes[i].stages = s.stages[i%len(s.stages):][:1]
		}
	}
	return scenes
}

func (l law) property(h Harness, short bool) campaign.Property[history] {
	scenes, _ := l.scenesFor(h)
	p := campaign.Property[history]{Name: l.propertyName, Seed: 1, Runs: 1}
	if short {
		scenes = shortened(scenes)
	}
	p.Generate = histories(scenes)
	p.Fixed, p.Reach = fixed(scenes)
	p.Check = func(t *campaign.T, hist history) error {
		i := slices.IndexFunc(scenes, func(s scene) bool { return s.name == hist.Scene })
		if i < 0 {
			return fmt.Errorf("this harness does not play the scene %q", hist.Scene)
		}
		w := newWorld(t, h, l.name, scenes[i], hist)
		scenes[i].play(w)
		w.finish()
		return nil
	}
	return p
}

func histories(scenes []scene) *rapid.Generator[history] {
	changes := rapid.Custom(func(t *rapid.T) change {
		return change{
			Num:    rapid.IntRange(1, maxNum).Draw(t, "num"),
			Group:  rapid.IntRange(0, 2).Draw(t, "group"),
			Pos:    rapid.IntRange(0, maxNum).Draw(t, "pos"),
			Parent: rapid.IntRange(0, maxNum).Draw(t, "parent"),
			Delete: rapid.IntRange(0, 3).Draw(t, "delete") == 3,
		}
	})
	return rapid.Custom(func(t *rapid.T) history {
		s := scenes[rapid.IntRange(0, len(scenes)-1).Draw(t, "scene")]
		return history{
			Scene:  s.name,
			Shapes: rapid.Permutation(shapes()).Draw(t, "shapes")[:rapid.IntRange(1, len(shapes())).Draw(t, "watched")],
			Stage:  rapid.SampledFrom(s.stageChoices()).Draw(t, "stage"),
			Passes: rapid.IntRange(0, 4).Draw(t, "passes"),
			Before: rapid.SliceOfN(changes, 0, 3).Draw(t, "before"),
			During: rapid.SliceOfN(changes, 1, 4).Draw(t, "during"),
		}
	})
}
