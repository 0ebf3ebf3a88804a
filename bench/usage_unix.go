//go:build unix

package main

import (
	"encoding/binary"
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

// writtenBytes returns how much the process has handed to write calls. Only Linux tells.
func writtenBytes() (bytes int64) {
	counters, _ := os.ReadFile("/proc/self/io")
	_, written, _ := strings.Cut(string(counters), "wchar:")
	_, _ = fmt.Sscan(written, &bytes) // 0 stands for unknown
	return bytes
}

// lookAtLock reads the WAL index beside a file, without taking any lock. See
// https://www.sqlite.org/walformat.html for the offsets.
func lookAtLock(path string) lockState {
	const commitsOffset, writeLockOffset = 8, 120
	index, err := os.Open(path + "-shm")
	if err != nil {
		return lockState{} // the file is not open
	}
	defer index.Close()
	var commits [4]byte
	lock := syscall.Flock_t{Type: syscall.F_WRLCK, Start: writeLockOffset, Len: 1}
	if _, err := index.ReadAt(commits[:], commitsOffset); err != nil || syscall.FcntlFlock(index.Fd(), syscall.F_GETLK, &lock) != nil {
		return lockState{}
	}
	return lockState{held: lock.Type != syscall.F_UNLCK, commits: binary.NativeEndian.Uint32(commits[:])}
}
