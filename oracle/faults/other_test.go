//go:build !linux && !darwin

package faults

import "testing"

func TestLanes(t *testing.T) {
	t.Skip("the lanes need SIGSTOP, and a tmpfs or a limit on the size of files")
}
