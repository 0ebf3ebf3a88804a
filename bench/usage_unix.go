//go:build unix

package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"
)

func usage() (u syscall.Rusage) {
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &u) // it fails only for a wrong argument
	return u
}

func cpuTime() time.Duration {
	u := usage()
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

func peakRSS() (bytes int64) {
	if runtime.GOOS == "darwin" {
		return int64(usage().Maxrss) //nolint:unconvert // it has 32 bits on some systems
	}
	// Linux's rusage would include the memory that the parent had when it forked.
	status, _ := os.ReadFile("/proc/self/status")
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(peak, &bytes) // 0 stands for unknown
	return bytes << 10
}
