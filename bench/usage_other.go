//go:build !unix

package main

import "time"

// Here only wall time is measured.
func cpuTime() time.Duration { return 0 }
func peakRSS() int64         { return 0 }
