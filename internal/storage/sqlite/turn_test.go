package sqlite

import (
	"testing"
	"time"
)

func TestAWriterLeavesGapsOnlyIfItWouldStarveOthers(t *testing.T) {
	const ms, µs = time.Millisecond, time.Microsecond
	for name, c := range map[string]struct {
		held, idle time.Duration
		gaps       int // in 100 transactions
	}{
		"long steps":            {50 * ms, 20 * µs, 99},
		"short steps":           {5 * ms, 20 * µs, 11},
		"small commits":         {100 * µs, 10 * µs, 0},
		"long steps with waits": {50 * ms, 2 * ms, 0},
	} {
		var turn turn
		now, gaps := time.Unix(0, 0), 0
		for range 100 {
			if pause := turn.pause(now); pause > 0 {
				if now, gaps = now.Add(pause), gaps+1; pause+c.idle != gap {
					t.Errorf("%s: a gap of %v", name, pause+c.idle)
				}
			}
			turn.took(now)
			turn.left(now.Add(c.held))
			now = now.Add(c.held + c.idle)
		}
		if gaps != c.gaps {
			t.Errorf("%s: %d gaps, want %d", name, gaps, c.gaps)
		}
	}
}
