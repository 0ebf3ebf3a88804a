package faults

import "syscall"

func mountTmpfs(dir string) (unmount func() error, err error) {
	return func() error { return syscall.Unmount(dir, syscall.MNT_DETACH) }, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=24m")
}
