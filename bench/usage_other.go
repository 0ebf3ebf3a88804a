//go:build !unix

package main

import "time"

// On these systems only wall time is measured.
func cpuTime() time.Duration      { return 0 }
func peakRSS() int64              { return 0 }
func writtenBytes() int64         { return 0 }
func lookAtLock(string) lockState { return lockState{} }
