//go:build linux || darwin

package faults

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// giveDisk puts m on a small file system of its own, if this process may mount one.
func (w *world) giveDisk(m *machine) {
	dir := filepath.Join(w.dir, m.name+"-disk")
	if w.tmpfs[m] {
		return
	}
	w.ok(os.MkdirAll(dir, 0o700))
	unmount, err := mountTmpfs(dir)
	if err != nil {
		w.Logf("a limit on the size of files stands in for a full disk on %s, since no tmpfs can be mounted: %v", m.name, err)
		return
	}
	w.Cleanup(func() { w.ok(unmount()) })
	m.dir, w.tmpfs[m] = dir, true
}

// fill makes the real writes of a machine fail. The fault strikes when one has.
func (w *world) fill(in *injection) {
	in.waits = true
	if in.Kind == "limit" || !w.tmpfs[in.on] {
		limit := func(on bool) {
			for _, p := range in.on.processes {
				w.tell(p, order{Do: "limit", Limit: on}, func(e event) {
					if e.Err != "" {
						w.Error("cannot limit the size of files: ", e.Err)
					}
				})
			}
		}
		limit(true)
		w.begin(in, func() { limit(false) })
		return
	}
	ballast := filepath.Join(in.on.dir, "ballast")
	w.topUp(ballast)
	in.again = func() { w.topUp(ballast) } // SQLite may have given space back
	w.begin(in, func() { w.ok(os.Remove(ballast)) })
}

func (w *world) topUp(ballast string) {
	file, err := os.OpenFile(ballast, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	w.ok(err)
	defer file.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		w.Fatal(err)
	}
}

func (f fault) onDisk() bool { return f.Kind == "fill" || f.Kind == "limit" }

func (w *world) outOfSpace(p *process, how string) {
	i := slices.IndexFunc(w.outages, func(o outage) bool { return o.on == p.machine && o.onDisk() })
	if i >= 0 && w.outages[i].Struck == 0 {
		w.strike(w.outages[i].injection, " "+p.name+": "+how)
	}
}
