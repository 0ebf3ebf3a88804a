package clocktest

import (
	"context"
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"time"
)

// blocked matches the stack of a goroutine that cannot go on until another one, or the outside
// world, lets it. The goroutine that receives signals waits in a system call.
var blocked = regexp.MustCompile(`^goroutine \d+ .*\[(chan |select|coroutine|IO wait|sync\.)|^.*\nos/signal\.signal_recv`)

// Idle waits until every other goroutine of the process is blocked. By then each has set the timer
// that it is going to wait for, and has acted on every timer that fired. So a test can tell that
// something has not happened yet without knowing which timer it waits for.
//
// It is synctest.Wait for code that cannot run in a bubble, such as a client of a server on a real
// socket. It does not see ahead to a real timer or to input, and a test that calls it must not be parallel.
func Idle(ctx context.Context) error {
	stacks := make([]byte, 1<<20)
	for {
		n := runtime.Stack(stacks, true) // stops the world, so the states are of one instant
		if n == len(stacks) {
			stacks = make([]byte, 2*n)
			continue
		}
		busy := firstBusy(strings.Split(string(stacks[:n]), "\n\n")[1:]) // the caller comes first
		if busy == "" {
			return nil
		}
		select {
		case <-time.After(200 * time.Microsecond):
		case <-ctx.Done():
			return fmt.Errorf("%w while this still ran: %s", ctx.Err(), busy)
		}
	}
}

func firstBusy(stacks []string) string {
	for _, stack := range stacks {
		if !blocked.MatchString(stack) {
			return stack
		}
	}
	return ""
}
