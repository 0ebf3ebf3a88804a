package simulation

import "slices"

// Shrink takes steps out of a history for as long as it still fails, in ever shorter stretches. The
// steps that stay keep their instants, so most of the schedule is as it was.
func Shrink(h History, fails func(History) bool) {
	for size := len(h.Steps) / 2; size > 0; size /= 2 {
		for end := len(h.Steps); end > 0; end -= size {
			if smaller := h.without(max(0, end-size), end); fails(smaller) {
				h = smaller
			}
		}
	}
}

func (h History) without(first, end int) History {
	gone := h.Steps[first:end]
	h.Steps = slices.Concat(h.Steps[:first], h.Steps[end:])
	if first < len(h.Steps) {
		for _, step := range gone {
			h.Steps[first].PauseMs += step.PauseMs
		}
	}
	return h
}
