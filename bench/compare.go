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
	nameCached   = "claimcache"
	nameBare     = "bare"
	namePeer     = "peer"
	namePeerBest = "peer_best"
)

// A report holds measurements by contender and workload.
type report map[string]map[string]measurement

// compare runs each workload on one contender after another, so that they meet the same noise.
func (s settings) compare(ctx context.Context, progress io.Writer) (report, error) {
	dir, err := os.MkdirTemp("", "claimcache-bench-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	var node peer
	if s.peer {
		if node, err = installPeer(ctx, progress); err != nil {
			return nil, err
		}
	}
	r, repeats := report{}, map[[2]string][]measurement{}
	record := func(contender, workload string, m measurement) {
		fmt.Fprintf(progress, "%s %s: %.1f ms\n", workload, contender, m.WallMS)
		id := [2]string{contender, workload}
		repeats[id] = append(repeats[id], m)
		if r[contender] == nil {
			r[contender] = map[string]measurement{}
		}
		r[contender][workload] = median(repeats[id])
	}
	for repeat := range s.count {
		contenders := []string{nameCached, nameBare}
		if repeat%2 == 1 {
			slices.Reverse(contenders)
		}
		for _, w := range s.only {
			for _, contender := range contenders {
				m, err := s.spawn(ctx, dir, contender, w)
				if err != nil {
					return nil, fmt.Errorf("%s on %s: %w", w.name, contender, err)
				}
				record(contender, w.name, m)
			}
		}
		if s.peer {
			if err := node.run(ctx, s, record); err != nil {
				return nil, err
			}
		}
	}
	return r, nil
}

// jobVariable holds the job of a process that runs one workload.
const jobVariable = "CLAIMCACHE_BENCH_JOB"

type job struct {
	Contender, Workload, Path, Profile string
	Rows                               dataset
	Spawned                            time.Time
}

// spawn runs a workload in a new process. One that writes gets a copy of W1's file.
func (s settings) spawn(ctx context.Context, dir, contender string, w workload) (m measurement, err error) {
	loaded := filepath.Join(dir, contender)
	home := loaded
	if w.name == "W1" {
		err = errors.Join(os.RemoveAll(home), os.Mkdir(home, 0o700))
	} else if w.writes {
		home += "-copy"
		defer os.RemoveAll(home)
		err = copyDurably(home, loaded)
	}
	if err != nil {
		return m, err
	}
	j := job{Contender: contender, Workload: w.name, Path: filepath.Join(home, fileName), Rows: dataset(s.rows)}
	if s.profiles != "" {
		j.Profile = filepath.Join(s.profiles, contender+"-"+w.name+".pprof")
	}
	if m, err = j.spawn(ctx); err != nil || w.name != "W1" {
		return m, err
	}
	info, err := os.Stat(j.Path)
	if err == nil {
		m.FileBytes = info.Size()
	}
	return m, err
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
	w, found := workloadNamed(j.Workload)
	open := map[string]opener{nameCached: openCached, nameBare: openBare}[j.Contender]
	if !found || open == nil {
		return fmt.Errorf("%s holds no job; unset it", jobVariable)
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
	m, err := w.measure(ctx, open, j.Path, j.Rows, j.Spawned)
	if err != nil {
		return err
	}
	return json.NewEncoder(stdout).Encode(m)
}

func workloadNamed(name string) (workload, bool) {
	for _, w := range workloads() {
		if w.name == name {
			return w, true
		}
	}
	return workload{}, false
}
