package sqlite

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const maxLinks = 40

// resolve gives every name of a file the same side directory.
func resolve(path string) (string, error) {
	if path == "" {
		return "", errors.New("the path is empty")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	for range maxLinks {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			return resolved, nil
		}
		dir, err := filepath.EvalSymlinks(filepath.Dir(path))
		if errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("create its directory first: %w", err)
		} else if err != nil {
			return "", err
		}
		// A link dangles until its file is created, and while a rebuild replaces it.
		target, err := os.Readlink(path)
		switch {
		case err != nil:
			return filepath.Join(dir, filepath.Base(path)), nil //nolint:nilerr // it is no link
		case filepath.IsAbs(target):
			path = target
		default:
			path = filepath.Join(dir, target)
		}
	}
	return "", errors.New("its symbolic links form a loop: point them at a file")
}
