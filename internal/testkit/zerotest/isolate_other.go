//go:build !linux

package zerotest

import (
	"errors"
	"os/exec"
	"testing"
)

func startIsolated(t *testing.T, _ *exec.Cmd) {
	t.Helper()
	t.Skip("this needs a network namespace, which only Linux has")
}

func raiseLoopback() error { return errors.ErrUnsupported }

func endWithTest(*exec.Cmd) {}
