package spec

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const root = "../.."

// TestBehaviours checks that the engine does what the spec does: at each step of each
// behaviour that TLC generated, it has the same outcome and the same effects.
func TestBehaviours(t *testing.T) {
	for name, mode := range modes {
		for i, behaviour := range behaviours[line](t, name) {
			t.Run(name+"/"+strconv.Itoa(i+1), func(t *testing.T) {
				t.Parallel()
				w := newWorld(t, mode)
				var steps strings.Builder
				for n, want := range behaviour {
					fmt.Fprintf(&steps, "%3d %s(%d, %d): %s\n", n+1, want.Action, want.Run, want.Key, want.Outcome)
					if got := w.step(want.call); got.String() != want.String() {
						t.Fatalf("the engine departs from the spec at the last of these steps:\n%sspec:   %v\nengine: %v", &steps, want, got)
					}
				}
			})
		}
	}
}

// TestBehavioursReach checks that the stored behaviours take every action, and meet
// every refusal.
func TestBehavioursReach(t *testing.T) {
	met := outcomes{}
	for name := range modes {
		met.add(behaviours[line](t, name))
	}
	met.requireEveryAction(t)
	for outcome, refused := range map[string]string{
		"expired": "Renew Lead Resign Commit Distrust BeginReset Stage Swap Demand Fetch Pull Settle BeginRead EndRead Notify",
		"fenced":  "Commit Distrust BeginReset Stage Swap Fetch Pull Settle",
		"follows": "Lead",
		"ignored": "Deliver",
	} {
		for action := range strings.FieldsSeq(refused) {
			met.require(t, action, outcome)
		}
	}
}

// TestBehavioursAreCurrent fails once the spec, or a behaviour, has been edited.
func TestBehavioursAreCurrent(t *testing.T) {
	sums := readText(t, "testdata/tla/SHA256SUMS")
	for _, name := range []string{
		"tla/ClaimCache.tla", "tla/Lines.tla", "tla/Lines.cfg", "tla/Behaviours.tla", "tla/Weights.tla",
		"tla/Outbox.tla", "tla/OutboxModels.tla", "tla/OutboxLines.tla", "tla/OutboxBehaviours.tla", "tla/OutboxBehaviours.cfg",
		"testdata/tla/eager.jsonl", "testdata/tla/on-demand.jsonl", "testdata/tla/push.jsonl", "testdata/tla/call.jsonl",
	} {
		if !strings.Contains(sums, fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(readText(t, name))), name)) {
			t.Errorf("%s has changed since the behaviours were generated; run tla/check generate", name)
		}
	}
}

// readText undoes what a checkout on Windows does to line ends.
func readText(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, name))
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func behaviours[L any](t *testing.T, name string) (all [][]L) {
	t.Helper()
	for text := range strings.SplitSeq(strings.TrimSpace(readText(t, "testdata/tla/"+name+".jsonl")), "\n\n") {
		var behaviour []L
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.DisallowUnknownFields()
		for decoder.More() {
			var l L
			if err := decoder.Decode(&l); err != nil {
				t.Fatalf("%s, behaviour %d: %v", name, len(all)+1, err)
			}
			behaviour = append(behaviour, l)
		}
		all = append(all, behaviour)
	}
	return all
}

// outcomes holds how each action has ended.
type outcomes map[[2]string]bool

func (o outcomes) add(behaviours [][]line) {
	for _, l := range slices.Concat(behaviours...) {
		o[[2]string{l.Action, l.Outcome}] = true
	}
}

func (o outcomes) require(t *testing.T, action, outcome string) {
	t.Helper()
	if !o[[2]string{action, outcome}] {
		t.Errorf("no %s step has the outcome %q", action, outcome)
	}
}

func (o outcomes) requireEveryAction(t *testing.T) {
	t.Helper()
	for action := range actions {
		o.require(t, action, "ok")
	}
}
