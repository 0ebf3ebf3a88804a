package sqlite

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
)

// The conditions of a file. Package cache documents each.
var (
	ErrClosed   = errors.New("already closed")
	ErrBusy     = errors.New("another writer holds the cache file's write lock; try again, or peek to read meanwhile")
	ErrFull     = errors.New("the disk is full; free some space, or open the cache file read-only")
	ErrReadOnly = errors.New("the cache file is read-only; make it and its directory writable, or peek to read it")
	ErrDamaged  = errors.New("the file is damaged or is not a database; rebuild it, which keeps the old one, and sync again")
	ErrForeign  = errors.New("the file is another program's database; choose another path")
	ErrFileGone = errors.New("the cache file has been deleted or replaced while it was open, so a write would be lost; close it and open it again")
	ErrNewer    = errors.New("the cache file has a newer format; upgrade this program")

	errFinished = errors.New("the transaction has finished")
)

// An OlderError refuses to open a file read-only, since it must be migrated first.
type OlderError struct{ Format int }

func (e OlderError) Error() string {
	return fmt.Sprintf("it has the older format %d, and must be opened for writing once, which migrates it", e.Format)
}

func (OlderError) Unwrap() error { return ErrReadOnly }

// Result codes, from https://sqlite.org/rescode.html.
const (
	codeBusy     = 5
	codeReadOnly = 8
	codeIO       = 10
	codeCorrupt  = 11
	codeFull     = 13
	codeCantOpen = 14
	codeProtocol = 15
	codeNotADB   = 26
	codeShmSize  = codeIO | 19<<8
)

func code(err error) int {
	var coded interface{ Code() int }
	if errors.As(err, &coded) {
		return coded.Code()
	}
	return 0
}

// classifyOS adds the condition that a failure to create a file stands for.
func classifyOS(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return fmt.Errorf("%w (%w)", ErrReadOnly, err)
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("%w (%w)", ErrFull, err)
	}
	return err
}

// classify adds the condition that a driver's error stands for.
func classify(err error) error {
	if err == nil {
		return nil
	}
	var condition error
	switch extended := code(err); {
	case extended&0xff == codeBusy, extended == codeProtocol:
		condition = ErrBusy
	case extended == codeFull, extended == codeShmSize:
		condition = ErrFull
	case extended&0xff == codeReadOnly:
		condition = ErrReadOnly
	case extended&0xff == codeCorrupt, extended == codeNotADB:
		condition = ErrDamaged
	default:
		return err
	}
	return fmt.Errorf("%w (%w)", condition, err)
}
