package processtest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
)

const roleVariable = "CLAIMCACHE_TEST_CHILD"

// Role returns what this process was started as, or "" if it is not a child. TestMain asks.
func Role() string { return os.Getenv(roleVariable) }

type reply[A any] struct {
	Answer A
	Err    string
}

// Serve answers the parent's orders, one at a time, until the parent has gone.
func Serve[O, A any](obey func(O) (A, error)) {
	for orders, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); ; {
		var order O
		if err := orders.Decode(&order); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			panic(err)
		}
		answer, err := obey(order)
		r := reply[A]{Answer: answer}
		if err != nil {
			r.Err = err.Error()
		}
		_ = replies.Encode(r) // the next read tells that the parent has gone
	}
}

// A Child is a process that takes orders of type O and gives answers of type A.
type Child[O, A any] struct {
	cmd    *exec.Cmd
	orders *json.Encoder

	receiving sync.Mutex // Kill may be called while another goroutine waits in Receive
	replies   *json.Decoder
}

// Start starts a child, which has files as its descriptors from 3 on. The caller must kill it.
func Start[O, A any](role string, files ...*os.File) (*Child[O, A], error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	// A data race must end the child as a panic does, since one that is killed never gets to report it.
	cmd.Env = append(os.Environ(), roleVariable+"="+role, "GORACE=halt_on_error=1 exitcode=2")
	cmd.Stderr, cmd.ExtraFiles = os.Stderr, files
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	return &Child[O, A]{cmd: cmd, orders: json.NewEncoder(in), replies: json.NewDecoder(out)}, cmd.Start()
}

// PID returns the child's process ID.
func (c *Child[O, A]) PID() int { return c.cmd.Process.Pid }

// Send gives an order, and does not wait for its answer.
func (c *Child[O, A]) Send(order O) error {
	if err := c.orders.Encode(order); err != nil {
		_, _ = c.Kill() // to learn how it ended
		return fmt.Errorf("process %d has ended (%v): %w", c.PID(), c.cmd.ProcessState, err)
	}
	return nil
}

// Receive waits for the next answer. An error of the child's keeps only its text.
func (c *Child[O, A]) Receive() (A, error) {
	c.receiving.Lock()
	defer c.receiving.Unlock()
	var r reply[A]
	if err := c.replies.Decode(&r); err != nil {
		return r.Answer, fmt.Errorf("process %d has ended: %w", c.PID(), err)
	}
	if r.Err != "" {
		return r.Answer, errors.New(r.Err)
	}
	return r.Answer, nil
}

// Ask gives an order and waits for its answer.
func (c *Child[O, A]) Ask(order O) (answer A, err error) {
	if err := c.Send(order); err != nil {
		return answer, err
	}
	return c.Receive()
}

// Kill ends the child without warning, and returns the answers that it had given and nobody
// had received. It fails if one is an error, or if the child had panicked. It may be called again.
func (c *Child[O, A]) Kill() (unread []A, err error) {
	if c.cmd.ProcessState != nil {
		return nil, nil
	}
	_ = c.cmd.Process.Kill() // it may be dead already
	defer func() {
		const panicked = 2
		if ended := c.cmd.Wait(); c.cmd.ProcessState.ExitCode() == panicked {
			err = fmt.Errorf("process %d had ended: %w", c.PID(), ended)
		}
	}()
	for {
		answer, err := c.Receive()
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return unread, nil
		} else if err != nil {
			return unread, err
		}
		unread = append(unread, answer)
	}
}
