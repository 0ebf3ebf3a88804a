package wall

import "time"

// Never returns a time later than any that can be stored. As a due time, the zero time means at once.
func Never() time.Time { return time.Unix(1<<40, 0) }

// Alarm returns a channel that is ready once c has reached due. For [Never] it is nil.
func Alarm(c Clock, due time.Time) <-chan time.Time {
	if due.Equal(Never()) {
		return nil
	}
	return Until(c, due)
}

// Earlier returns the earlier of two times.
func Earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
