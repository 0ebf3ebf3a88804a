package spec

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var (
	recordDir = flag.String("record", "", "write traces of the engine into this `directory`")
	seed      = flag.Uint64("seed", 1, "the seed of the traces")
)

const (
	tracesPerMode = 50
	traceLength   = 40
)

// TestRecord drives the engine through random steps, and writes what it did as TLA+
// modules. TLC judges them.
func TestRecord(t *testing.T) {
	if *recordDir == "" {
		t.Skip("only TLC can judge the traces; run tla/check traces")
	}
	names, met, recorded := slices.Sorted(maps.Keys(actions)), outcomes{}, map[string][][]line{}
	for name, mode := range modes {
		for i := range tracesPerMode {
			t.Run(name+"/"+strconv.Itoa(i+1), func(t *testing.T) {
				w, random := newWorld(t, mode), rand.New(rand.NewPCG(*seed, uint64(i)))
				trace := make([]line, traceLength)
				for n := range trace {
					choices := w.choices()
					trace[n] = w.step(choices[random.IntN(len(choices))])
				}
				recorded[name] = append(recorded[name], trace)
			})
		}
		met.add(recorded[name])
		writeModule(t, name, names, recorded[name])
	}
	met.requireEveryAction(t)
	writeModule(t, "corrupted", names, [][]line{corrupt(t, recorded["on-demand"])})
}

// choices lists each call that is possible now, as often as its weight.
func (w *world) choices() (choices []call) {
	for _, name := range slices.Sorted(maps.Keys(actions)) {
		a := actions[name]
		for run := range runs + 1 {
			for key := range keys + 1 {
				c := call{name, run, key}
				if (run > 0) == (a.arity > 0) && (key > 0) == (a.arity > 1) && a.possible(w, c) {
					choices = append(choices, slices.Repeat([]call{c}, a.weight)...)
				}
			}
		}
	}
	return choices
}

// corrupt returns a real trace, altered to say that a private rotation moved the head.
func corrupt(t *testing.T, traces [][]line) []line {
	for _, trace := range traces {
		for i := 1; i < len(trace); i++ {
			if l := trace[i]; l.Action == "Rotate" && l.Head == trace[i-1].Head {
				l.Head = l.Gens[len(l.Gens)-1].ID
				return append(slices.Clone(trace[:i]), l)
			}
		}
	}
	t.Fatal("no trace has a private rotation")
	return nil
}

func writeModule[L any](t *testing.T, name string, actions []string, traces [][]L) {
	sequences := make([]string, len(traces))
	for i, trace := range traces {
		sequences[i] = sequence(trace)
	}
	module := fmt.Sprintf("---- MODULE Recorded ----\nActions == {\"%s\"}\nRecording ==\n%s\n====\n",
		strings.Join(actions, `", "`), sequence(sequences))
	if err := os.WriteFile(filepath.Join(*recordDir, name+".recorded"), []byte(module), 0o600); err != nil {
		t.Fatal(err)
	}
}

func sequence[T any](items []T) string { return "<<" + strings.Join(texts(items), ",\n") + ">>" }
