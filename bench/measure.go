package main

import (
	"slices"
	"time"
)

// A measurement is the figures of one workload, in the JSON form that the peers print.
type measurement struct {
	WallMS       float64 `json:"wall_ms"`
	CPUMS        float64 `json:"cpu_ms"`
	PeakRSS      int64   `json:"peak_rss_bytes"`
	FileBytes    int64   `json:"file_bytes,omitempty"`
	WrittenBytes int64   `json:"written_bytes,omitempty"`
	LockMS       float64 `json:"longest_lock_ms,omitempty"`
}

type stopwatch struct {
	start time.Time
	cpu   time.Duration
}

func startStopwatch() stopwatch { return stopwatch{time.Now(), cpuTime()} }

func (s stopwatch) stop() measurement {
	return measurement{WallMS: milliseconds(time.Since(s.start)), CPUMS: milliseconds(cpuTime() - s.cpu), PeakRSS: peakRSS(), WrittenBytes: writtenBytes()}
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// median takes the median of each figure.
func median(repeats []measurement) measurement {
	return measurement{
		WallMS:       middle(repeats, func(m measurement) float64 { return m.WallMS }),
		CPUMS:        middle(repeats, func(m measurement) float64 { return m.CPUMS }),
		PeakRSS:      middle(repeats, func(m measurement) int64 { return m.PeakRSS }),
		FileBytes:    middle(repeats, func(m measurement) int64 { return m.FileBytes }),
		WrittenBytes: middle(repeats, func(m measurement) int64 { return m.WrittenBytes }),
		LockMS:       middle(repeats, func(m measurement) float64 { return m.LockMS }),
	}
}

func middle[T int64 | float64](repeats []measurement, figure func(measurement) T) T {
	values := make([]T, len(repeats))
	for i, m := range repeats {
		values[i] = figure(m)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
