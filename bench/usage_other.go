//go:build !unix

package main

import "time"

// On these systems only wall time is measured, and neither CPU time nor memory.
func cpuTime() time.Duration { return 0 }
func peakRSS() int64         { return 0 }
