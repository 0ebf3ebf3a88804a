package simulation

import (
	"hash/fnv"
	"time"
)

// mix hashes numbers into one, with the finalizer of SplitMix64.
func mix(values ...uint64) (h uint64) {
	for _, v := range values {
		h += v + 0x9e3779b97f4a7c15
		h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
		h = (h ^ h>>27) * 0x94d049bb133111eb
		h ^= h >> 31
	}
	return h
}

func hashText(text string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(text)) // it never fails
	return h.Sum64()
}

// dice make the choices that follow from one number.
type dice struct{ state uint64 }

// roll returns a number from 0 to n-1.
func (d *dice) roll(n int) int {
	d.state = mix(d.state)
	return int(d.state % uint64(n))
}

// upTo returns a duration under limit.
func (d *dice) upTo(limit time.Duration) time.Duration {
	d.state = mix(d.state)
	return time.Duration(d.state % uint64(limit))
}

func choose[T any](d *dice, from ...T) T { return from[d.roll(len(from))] }

// nth is the choice that a step's number stands for.
func nth[T any](n int, from ...T) T { return from[n%len(from)] }

func millis(n int) time.Duration { return time.Duration(n) * time.Millisecond }
