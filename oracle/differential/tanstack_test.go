package differential_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
)

// TestTanStack keeps live queries of the published @tanstack/db up through a history. Their
// results must be the reference's and, under each setup, the on-demand client's.
func TestTanStack(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	node, g := startPeer(t), grammar{shared: true}
	campaign.Run(t, campaign.Property[history]{
		Name: "differential.tanstack", Seed: 4, Runs: 12, Reach: g.reach(2), Fixed: g.fixed(setup{Batch: 2}),
		Generate: g.histories(func(t *rapid.T) []setup {
			if oneIn(t, 6, "played") { // which costs more than all the rest
				return oneSetup(t)
			}
			return nil
		}),
		Check: func(t *campaign.T, h history) error {
			r := referenceOf(h)
			r.visit(t)
			theirs, err := node.play(h)
			if err == nil {
				err = theirs.judgeReference(t, r)
			}
			for _, s := range h.Setups {
				if err == nil {
					_, err = play(t, h, s, sqliteStore(t), func(q question, got []string) error {
						return cmp.Or(theirs.judge(q, got), r.judge(q, got))
					})
				}
			}
			return err
		},
	})
}

// peerAnswers has, after each operation, the results of each listed query.
type peerAnswers []map[int][]json.RawMessage

func (a peerAnswers) judge(q question, got []string) error {
	if q.over != visibleRows {
		return nil
	}
	if got, want := canonical(got), canonical(texts(a[q.after-1][q.number])); !slices.Equal(got, want) {
		return campaign.Violated("PeerAnswer", "%v: %s", q, difference(got, want, "@tanstack/db"))
	}
	return nil
}

func (a peerAnswers) judgeReference(t *campaign.T, r reference) error {
	seen := newTrace()
	for i, op := range r.Operations {
		seen.operation(i, op)
		for _, number := range r.listed(i + 1) {
			q := question{"the reference's answer", visibleRows, i + 1, number}
			seen.record(q, r.answer(q))
			if err := a.judge(q, r.answer(q)); err != nil {
				t.Logf("trace:\n%v", seen)
				return err
			}
		}
	}
	return nil
}

func canonical(results []string) (all []string) {
	for _, result := range results {
		value := jsontext.Value(result)
		if err := value.Canonicalize(); err != nil {
			panic(err)
		}
		all = append(all, string(value))
	}
	return all
}

// A peer is testdata/tanstack/peer.js, which answers one history on each line.
type peer struct {
	in  *json.Encoder
	out *json.Decoder
}

func startPeer(t *testing.T) peer {
	dir := filepath.Join("testdata", "tanstack")
	_, noNode := exec.LookPath("node")
	_, noPackage := os.Stat(filepath.Join(dir, "node_modules", "@tanstack", "db"))
	if err := errors.Join(noNode, noPackage); err != nil {
		end := t.Skipf
		if os.Getenv("CI") == "true" {
			end = t.Fatalf
		}
		end("this needs Node, and npm install in oracle/differential/%s: %v", dir, err)
	}
	node := exec.CommandContext(t.Context(), "node", filepath.Join(dir, "peer.js"))
	node.Stderr = t.Output()
	in, inErr := node.StdinPipe()
	out, outErr := node.StdoutPipe()
	if err := errors.Join(inErr, outErr, node.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = node.Wait() }) // the end of the test's context has killed it
	return peer{json.NewEncoder(in), json.NewDecoder(out)}
}

type peerStep struct {
	Writes  []peerWrite         `json:"writes,omitempty"`
	Queries map[int]query.Query `json:"queries"` // all that are listed
}

type peerWrite struct {
	Table string          `json:"table"`
	ID    string          `json:"id"`
	Field string          `json:"field,omitempty"`
	Value json.RawMessage `json:"value,omitempty"`
}

func (p peer) play(h history) (peerAnswers, error) {
	steps := make([]peerStep, len(h.Operations))
	for i, op := range h.Operations {
		steps[i].Queries = map[int]query.Query{}
		for _, number := range h.listed(i + 1) {
			steps[i].Queries[number] = h.query(number)
		}
		for _, w := range op.Write {
			if w.Value != "" && w.Field == "" {
				w.Value = w.row()
			}
			steps[i].Writes = append(steps[i].Writes, peerWrite{w.Table, w.id(), w.Field, []byte(w.Value)})
		}
	}
	var reply struct {
		Answers peerAnswers
		Error   string
	}
	if err := errors.Join(p.in.Encode(steps), p.out.Decode(&reply)); err != nil {
		return nil, fmt.Errorf("talking to Node: %w", err)
	}
	if reply.Error != "" {
		return nil, fmt.Errorf("@tanstack/db failed: %s", reply.Error)
	}
	return reply.Answers, nil
}
