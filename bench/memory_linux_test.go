package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// TestMain lets BenchmarkMillionRows run each step in a process of its own.
func TestMain(m *testing.M) {
	step, path, isChild := strings.Cut(os.Getenv("BENCH_STEP"), " ")
	if !isChild {
		os.Exit(m.Run())
	}
	revision := map[string]int{"load": 0, "reset": 1, "rewrite": 2}[step]
	if err := syncTasks(context.Background(), path, 1_000_000, revision, step == "reset"); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	// Not the parent's rusage, whose peak would include the memory that it forked with.
	status, _ := os.ReadFile("/proc/self/status")
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	fmt.Println(strings.Fields(peak)[0])
}

// BenchmarkMillionRows reports the time and peak resident memory of a first load, a
// reset, and a poll in which every row has changed.
func BenchmarkMillionRows(b *testing.B) {
	for b.Loop() {
		path := newPath(b)
		for _, step := range []string{"load", "reset", "rewrite"} {
			child := exec.CommandContext(b.Context(), os.Args[0])
			child.Env = append(os.Environ(), "BENCH_STEP="+step+" "+path)
			start := time.Now()
			out, err := child.CombinedOutput()
			var kibibytes float64
			if _, scanErr := fmt.Sscan(string(out), &kibibytes); err != nil || scanErr != nil {
				b.Fatalf("%s: %v: %s", step, err, out)
			}
			b.ReportMetric(time.Since(start).Seconds(), step+"-s")
			b.ReportMetric(kibibytes*1024/1e6, step+"-MB")
		}
	}
	b.ReportMetric(0, "ns/op")
}
