// Package api compares what the module promises with a stored baseline. A promise is one line
// of text, so a break is a line that has gone.
package api

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// ErrBroken says that a promise of the baseline no longer holds.
var ErrBroken = errors.New("these promises are broken")

// Record writes promises as the baseline at path.
func Record(path string, promises []string) error {
	lines := slices.Compact(slices.Sorted(slices.Values(promises)))
	return os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o644)
}

// Compare fails if the baseline at path has a promise that is not among promises. It returns
// those that the baseline lacks.
func Compare(path string, promises []string) (added []string, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	baseline := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	if len(baseline) == 0 {
		return nil, fmt.Errorf("the baseline %s is empty", path)
	}
	if broken := without(baseline, promises); len(broken) > 0 {
		err = fmt.Errorf("%s: %w:\n- %s", path, ErrBroken, strings.Join(broken, "\n- "))
	}
	return without(promises, baseline), err
}

// Check records promises if asked to, and otherwise compares them and prints those that are new.
func Check(path string, promises []string, record bool) error {
	if record {
		return Record(path, promises)
	}
	added, err := Compare(path, promises)
	if len(added) > 0 {
		fmt.Printf("These are new, and `make api-baseline` records them:\n+ %s\n", strings.Join(added, "\n+ "))
	}
	return err
}

func without(all, these []string) []string {
	rest := slices.Compact(slices.Sorted(slices.Values(all)))
	return slices.DeleteFunc(rest, func(line string) bool { return slices.Contains(these, line) })
}
