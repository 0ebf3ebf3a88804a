package clocktest

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"
)

func TestAJumpMovesNoTimer(t *testing.T) {
	var c Clock
	late, early := c.After(time.Hour), c.After(time.Minute)
	c.Jump(2 * time.Hour)
	if len(early) > 0 {
		t.Fatal("the jump fired a timer")
	}
	if !c.Next() || len(early) != 1 || len(late) != 0 || c.Now().Unix() != 2*3600+60 {
		t.Fatalf("at %v, %d early and %d late timers have fired", c.Now(), len(early), len(late))
	}
	c.Add(59 * time.Minute)
	if len(late) != 1 || c.Next() {
		t.Fatal("a timer did not fire at its very time")
	}
}

func TestIdleWaitsForAGoroutineToSetItsTimer(t *testing.T) {
	var c Clock
	var ticks atomic.Int64
	go func() {
		for range 20 {
			for range 1000 {
				runtime.Gosched()
			}
			<-c.After(time.Second)
			ticks.Add(1)
		}
	}()
	for want := range int64(21) {
		if err := Idle(t.Context()); err != nil || ticks.Load() != want {
			t.Fatalf("%d ticks after %d seconds: %v", ticks.Load(), want, err)
		}
		c.Add(time.Second)
	}
}

func TestIdleGivesUpOnAGoroutineThatNeverRests(t *testing.T) {
	go func() {
		for t.Context().Err() == nil {
			runtime.Gosched()
		}
	}()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Idle(ended); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}
