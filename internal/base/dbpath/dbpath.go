// Package dbpath finds the file that the path of a SQLite database names.
package dbpath

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

const maxLinks = 40

// Check refuses a path that is empty, or by which SQLite's users mean a database in memory.
func Check(path string) error {
	uri := strings.HasPrefix(path, "file:")
	switch {
	case path == "":
		return errors.New("the path is empty")
	case strings.HasPrefix(strings.TrimPrefix(path, "file:"), ":memory:"), uri && strings.Contains(path, "mode=memory"):
		return errors.New("the database cannot be kept in memory; give the path of a file, in a temporary directory if need be")
	}
	return nil
}

// Resolve returns the same absolute path for every name of a file, which need not exist yet.
// It never cleans a path before it has followed the links in it, because ".." after a link
// leads to the parent of the link's target.
func Resolve(path string) (string, error) {
	if err := Check(path); err != nil {
		return "", err
	}
	path, err := absolute(path)
	if err != nil {
		return "", err
	}
	for range maxLinks {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			return resolved, nil
		}
		dir, name := filepath.Split(path)
		dir, err := filepath.EvalSymlinks(dir)
		if errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("create its directory first: %w", err)
		} else if err != nil {
			return "", err
		}
		// A link dangles until its file is created, and while a rebuild replaces it.
		target, err := os.Readlink(path)
		switch {
		case err != nil:
			return filepath.Join(dir, name), nil //nolint:nilerr // it is no link
		case filepath.IsAbs(target):
			path = target
		default:
			path = dir + string(filepath.Separator) + target
		}
	}
	return "", errors.New("its symbolic links form a loop: point them at a file")
}

func absolute(path string) (string, error) {
	switch {
	case runtime.GOOS == "windows": // which itself cleans a path before it follows links
		return filepath.Abs(path)
	case filepath.IsAbs(path):
		return path, nil
	}
	dir, err := os.Getwd()
	return dir + string(filepath.Separator) + path, err
}
