package dbpath

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// birth returns a file's number and the time of its creation. Unlike its path and the host's name,
// they stay the same when the file is renamed, or when its volume goes to a new container.
func birth(path string) (facts string, known bool) {
	const wanted = unix.STATX_INO | unix.STATX_BTIME
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, wanted, &stat) != nil || stat.Mask&wanted != wanted || stat.Btime.Sec == 0 {
		return "", false
	}
	return fmt.Sprint(stat.Ino, stat.Btime.Sec, stat.Btime.Nsec), true
}
