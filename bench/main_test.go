package main

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestEveryBenchmarkRuns(t *testing.T) {
	var stdout, stderr bytes.Buffer
	chart := filepath.Join(t.TempDir(), "new", "chart.svg")
	if status := run(t.Context(), []string{"-rows", "1000", "-json", "-chart", chart}, &stdout, &stderr); status != 0 {
		t.Fatalf("status %d: %s", status, &stderr)
	}
	var r report
	check(t, json.Unmarshal(stdout.Bytes(), &r))
	for _, contender := range []string{"claimcache", "bare"} {
		for _, w := range workloads() {
			if m := r[contender][w.name]; m.WallMS <= 0 || w.name == "W1" && m.FileBytes < 210*1000 {
				t.Errorf("%s on %s: %+v", w.name, contender, m)
			}
		}
	}
	var drawn struct {
		Text []string `xml:"text"`
	}
	svg, err := os.ReadFile(chart)
	check(t, errors.Join(err, xml.Unmarshal(svg, &drawn)))
	var table strings.Builder
	check(t, r.tables(&table, settings{only: workloads(), loads: loads(), scopes: scopeSteps()}))
	for _, l := range loads() {
		m := r[nameCached][l.name]
		if ratio := fmt.Sprintf("%.2f×", m.WallMS/r[nameBulk][floorLoad].WallMS); m.FileBytes < 210*1000 || !hasLine(table.String(), l.title, ratio) {
			t.Errorf("%s is %+v, in:\n%s", l.name, m, &table)
		}
	}
	for _, step := range scopeSteps() {
		few, many := r[nameFew][step.name], r[nameMany][step.name]
		if few.WallMS <= 0 || !hasLine(table.String(), step.title, fmt.Sprintf("%.2f×", many.WallMS/few.WallMS)) {
			t.Errorf("%s is %+v and %+v, in:\n%s", step.name, few, many, &table)
		}
	}
	for _, shown := range []string{strings.Join(drawn.Text, "\n"), table.String()} {
		if !strings.Contains(shown, "W6 replace all") || !strings.Contains(shown, duration(r["bare"]["W6"].WallMS)) {
			t.Errorf("W6 is missing from:\n%s", shown)
		}
	}
}

func hasLine(table, title, figure string) bool {
	return slices.ContainsFunc(strings.Split(table, "\n"), func(line string) bool {
		return strings.Contains(line, title) && strings.Contains(line, figure)
	})
}

func TestOnlyChoosesByNameOrGroup(t *testing.T) {
	for only, want := range map[string][3]int{"F2": {0, 1, 0}, "W4,S": {2, 0, 3}, "W1,F,S3": {1, 5, 1}} {
		s, err := parse([]string{"-only", only}, io.Discard)
		if got := [3]int{len(s.only), len(s.loads), len(s.scopes)}; err != nil || got != want {
			t.Errorf("%s chose %v: %v", only, got, err)
		}
	}
}

func TestAWrongCallSaysWhy(t *testing.T) {
	for call, want := range map[string]string{"-rows 1500": "multiple of 1000", "-count 0": "at least 1", "-only W8": "W1 to W7", "W1": "not a flag"} {
		var stdout, stderr bytes.Buffer
		if status := run(t.Context(), strings.Fields(call), &stdout, &stderr); status != 2 || !strings.Contains(stderr.String(), want) {
			t.Errorf("%s: status %d: %s", call, status, &stderr)
		}
	}
}

func TestAskingForHelpIsNoWrongCall(t *testing.T) {
	var stdout, stderr bytes.Buffer
	if status := run(t.Context(), []string{"-h"}, &stdout, &stderr); status != 0 || !strings.Contains(stderr.String(), "-rows") {
		t.Errorf("status %d: %s", status, &stderr)
	}
}

// The peer's rowOf gives this for row 12,345 of 100,000.
func TestRowsAreThePeers(t *testing.T) {
	const want = `{"id":"t-a12b4869","project_id":345,"title":"Task 12345 revision 2","status":"closed","priority":2,"updated_at":1700012345002,"body":"ghijklmnopqrstuvwxyz abcdefghijklmnopqrstuvwxyz abcdefghijklmnopqrstuvwx"}`
	if got := dataset(100_000).change(12_345, 2).Value; string(got) != want {
		t.Errorf("got %s", got)
	}
}

// A faulty store gets the row that has key wrong.
type faulty struct {
	store
	key string
}

func (f faulty) spoil(row task) task {
	if row.ID == f.key {
		row.UpdatedAt++
		row.ProjectID = -1
	}
	return row
}

func (f faulty) without(rows []task) []task {
	return slices.DeleteFunc(slices.Clone(rows), func(row task) bool { return row.ID == f.key })
}

// A forgetful store loses each write of that row.
type forgetful struct{ faulty }

func (f forgetful) commit(ctx context.Context, rows []task) error {
	return f.store.commit(ctx, f.without(rows))
}

func (f forgetful) replace(ctx context.Context, batches iter.Seq[[]task]) (err error) {
	for rows := range batches {
		err = errors.Join(err, f.commit(ctx, rows))
	}
	return err
}

// A garbling store spoils each read of it.
type garbling struct{ faulty }

func (g garbling) all(ctx context.Context, fn func(task)) error {
	return g.store.all(ctx, func(row task) { fn(g.spoil(row)) })
}

func (g garbling) project(ctx context.Context, id int) ([]task, error) {
	rows, err := g.store.project(ctx, id)
	for i := range rows {
		rows[i] = g.spoil(rows[i])
	}
	return rows, err
}

func (g garbling) get(ctx context.Context, key string) (task, error) {
	row, err := g.store.get(ctx, key)
	return g.spoil(row), err
}

func TestOneWrongRowFailsItsWorkload(t *testing.T) {
	const d dataset = 1000
	for _, w := range workloads() {
		key := keyOf(d.pick(0))
		if w.name == "W7" {
			key = keyOf(int(d) / 2)
		}
		for wrong, want := range map[string]error{key: errWrong, "no row's key": nil} {
			open := func(ctx context.Context, path string, writes bool) (store, error) {
				s, err := openBare(ctx, path, true)
				if err == nil && w.name != "W1" {
					err = insertAll(ctx, s, d)
				}
				if writes {
					return forgetful{faulty{s, wrong}}, err
				}
				return garbling{faulty{s, wrong}}, err
			}
			if _, err := w.measure(t.Context(), open, newPath(t), d, startStopwatch().start); !errors.Is(err, want) {
				t.Errorf("%s with %q wrong: %v", w.name, wrong, err)
			}
		}
	}
}

func TestMedian(t *testing.T) {
	odd := []measurement{{WallMS: 9, PeakRSS: 1}, {WallMS: 1, PeakRSS: 2}, {WallMS: 2, PeakRSS: 7}}
	if m, even := median(odd), median(odd[:2]); m.WallMS != 2 || m.PeakRSS != 2 || even.WallMS != 5 {
		t.Errorf("got %+v and %+v", m, even)
	}
}
