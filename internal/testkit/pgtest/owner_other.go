//go:build !linux

package pgtest

import (
	"errors"
	"os"
	"runtime"
	"syscall"
)

// An owner is the user that a cluster runs as, which is always the test's own here.
type owner struct{}

func findOwner() (owner, error) {
	if runtime.GOOS == "windows" || os.Geteuid() == 0 {
		return owner{}, errors.New("a cluster of the test's own needs Linux, or another Unix and a user other than root")
	}
	return owner{}, nil
}

func (owner) take(string) error { return nil }

func (owner) attributes() *syscall.SysProcAttr { return nil }
