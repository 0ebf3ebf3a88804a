package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"time"
)

// The contenders, as the report names them.
const (
	nameCached    = "claimcache"
	nameBare      = "bare"
	namePeer      = "peer"
	namePeerBest  = "peer_best"
	nameBulk      = "bulk"
	namePowerSync = "powersync"
	nameFew       = "few_scopes"
	nameMany      = "many_scopes"
)

// A report holds measurements by contender and workload.
type report map[string]map[string]measurement

// A recorder takes one repeat's measurement.
type recorder func(contender, workload string, m measurement)

// compare runs all that was chosen, as often as was asked.
func (s settings) compare(ctx context.Context, progress io.Writer) (report, error) {
	dir, err := os.MkdirTemp("", "claimcache-bench-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	node, err := s.installPeers(ctx, progress)
	if err != nil {
		return nil, err
	}
	r, repeats := report{}, map[[2]string][]measurement{}
	record := func(contender, workload string, m measurement) {
		fmt.Fprintf(progress, "%s %s: %s\n", workload, contender, duration(m.WallMS))
		id := [2]string{contender, workload}
		repeats[id] = append(repeats[id], m)
		if r[contender] == nil {
			r[contender] = map[string]measurement{}
		}
		r[contender][workload] = median(repeats[id])
	}
	for repeat := 0; repeat < s.count && err == nil; repeat++ {
		if len(s.only) > 0 {
			err = s.compareWorkloads(ctx, dir, repeat, node, record)
		}
		if len(s.loads) > 0 && err == nil {
			err = s.compareLoads(ctx, dir, node, record)
		}
		if len(s.scopes) > 0 && err == nil {
			err = s.compareScopes(ctx, dir, record)
		}
	}
	return r, err
}

// compareWorkloads runs each workload on one contender after another, so that they meet the same noise.
func (s settings) compareWorkloads(ctx context.Context, dir string, repeat int, node peer, record recorder) error {
	contenders := []string{nameCached, nameBare}
	if repeat%2 == 1 {
		slices.Reverse(contenders)
	}
	for _, w := range s.only {
		for _, contender := range contenders {
			m, err := s.spawn(ctx, filepath.Join(dir, contender), contender, w)
			if err != nil {
				return fmt.Errorf("%s on %s: %w", w.name, contender, err)
			}
			record(contender, w.name, m)
		}
	}
	if node == "" {
		return nil
	}
	return node.run(ctx, s, record)
}

// jobVariable holds the job of a process that takes one measurement.
const jobVariable = "CLAIMCACHE_BENCH_JOB"

type job struct {
	Contender, Workload, Path, Profile string
	Rows                               dataset
	Spawned                            time.Time
	URL                                string // of a load's server
	Fill                               bool   // the load only fills the collection that the next will reset
}

func (s settings) job(contender, workload, home string) job {
	j := job{Contender: contender, Workload: workload, Path: filepath.Join(home, fileName), Rows: dataset(s.rows)}
	if s.profiles != "" {
		j.Profile = filepath.Join(s.profiles, contender+"-"+workload+".pprof")
	}
	return j
}

// spawn runs a workload in a new process. W1 makes a file in home, and any other that writes gets a copy of it.
func (s settings) spawn(ctx context.Context, home, contender string, w workload) (m measurement, err error) {
	j := s.job(contender, w.name, home)
	switch {
	case !w.writes:
		return j.spawn(ctx)
	case w.name != "W1":
		return s.spawnOnCopy(ctx, home, contender, w.name)
	}
	if err := errors.Join(os.RemoveAll(home), os.Mkdir(home, 0o700)); err != nil {
		return m, err
	}
	m, err = j.spawn(ctx)
	if err == nil {
		m.FileBytes, err = fileSize(j.Path)
	}
	return m, err
}

func (s settings) spawnOnCopy(ctx context.Context, original, contender, workload string) (measurement, error) {
	home := original + "-copy"
	defer os.RemoveAll(home)
	if err := copyDurably(home, original); err != nil {
		return measurement{}, err
	}
	return s.job(contender, workload, home).spawn(ctx)
}

const fileName = "tasks.db"

// copyDurably syncs the copy, so that the first checkpoint does not pay for writing it.
func copyDurably(to, from string) error {
	if err := os.CopyFS(to, os.DirFS(from)); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(to, fileName), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (j job) spawn(ctx context.Context) (m measurement, err error) {
	self, err := os.Executable()
	if err != nil {
		return m, err
	}
	j.Spawned = time.Now()
	text, err := json.Marshal(j)
	if err != nil {
		return m, err
	}
	child := exec.CommandContext(ctx, self)
	child.Env = append(os.Environ(), jobVariable+"="+string(text))
	err = decodeOutput(child, &m)
	return m, err
}

func decodeOutput[T any](child *exec.Cmd, into *T) error {
	out, err := child.Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		return fmt.Errorf("%w: %s", err, failed.Stderr)
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(out, into)
}

func runJob(ctx context.Context, text string, stdout io.Writer) error {
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return err
	}
	if j.Profile != "" {
		file, err := os.Create(j.Profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	m, err := j.measure(ctx)
	if err != nil {
		return err
	}
	return json.NewEncoder(stdout).Encode(m)
}

func (j job) measure(ctx context.Context) (measurement, error) {
	if j.Workload == floorLoad {
		return measureBulk(ctx, j)
	}
	for _, l := range loads() {
		if l.name == j.Workload {
			return l.measure(ctx, j)
		}
	}
	for _, step := range scopeSteps() {
		if step.name == j.Workload {
			return step.measure(ctx, j.Path)
		}
	}
	open := map[string]opener{nameCached: openCached, nameBare: openBare}[j.Contender]
	for _, w := range workloads() {
		if w.name == j.Workload && open != nil {
			return w.measure(ctx, open, j.Path, j.Rows, j.Spawned)
		}
	}
	return measurement{}, fmt.Errorf("%s holds no job; unset it", jobVariable)
}
