package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A hunk replaces some lines of a file. It is placed by its text alone, and must fit in exactly one
// place. git apply would take the place nearest to a line number, which after other edits may plant
// a different bug from the one described.
type hunk struct {
	file          string
	before, after []string
}

func parseHunks(diff string) (hunks []hunk, err error) {
	var file string
	var open *hunk
	lines := strings.Split(diff, "\n")
	for i, line := range lines {
		switch {
		case strings.HasPrefix(line, "diff "),
			strings.HasPrefix(line, "--- ") && i+1 < len(lines) && strings.HasPrefix(lines[i+1], "+++ "):
			open = nil
		case strings.HasPrefix(line, "+++ ") && open == nil:
			file = strings.TrimPrefix(strings.TrimSpace(line[len("+++ "):]), "b/")
		case strings.HasPrefix(line, "@@"):
			hunks = append(hunks, hunk{file: file})
			open = &hunks[len(hunks)-1]
		case open != nil:
			if err := open.add(line); err != nil {
				return nil, err
			}
		}
	}
	if len(hunks) == 0 {
		return nil, errors.New("the diff has no hunk; begin each with a line of @@")
	}
	for _, h := range hunks {
		if !filepath.IsLocal(h.file) || len(h.before) == 0 || slices.Equal(h.before, h.after) {
			return nil, errors.New("each hunk needs a +++ line above it naming a file of the module, a line to match, and a change")
		}
	}
	return hunks, nil
}

func (h *hunk) add(line string) error {
	if line == "" { // Editors trim the space from an empty line of context.
		line = " "
	}
	switch text := line[1:]; line[0] {
	case '-':
		h.before = append(h.before, text)
	case '+':
		h.after = append(h.after, text)
	case ' ', '\t':
		h.before, h.after = append(h.before, text), append(h.after, text)
	case '\\': // "\ No newline at end of file"
	default:
		return fmt.Errorf("%q must begin with a space, - or +", line)
	}
	return nil
}

// apply ignores differences of spacing, since gofmt realigns lines when their neighbours change.
func (h hunk) apply(text string) (string, error) {
	sameWords := func(a, b string) bool { return slices.Equal(strings.Fields(a), strings.Fields(b)) }
	lines := strings.Split(text, "\n")
	var fits []int
	for i := range len(lines) - len(h.before) + 1 {
		if slices.EqualFunc(lines[i:i+len(h.before)], h.before, sameWords) {
			fits = append(fits, i)
		}
	}
	if len(fits) != 1 {
		return "", fmt.Errorf("the hunk at %q fits %d places in %s, not one", strings.TrimSpace(h.before[0]), len(fits), h.file)
	}
	return strings.Join(slices.Replace(lines, fits[0], fits[0]+len(h.before), h.after...), "\n"), nil
}

// patch returns the text of each file that the hunks change, by its path.
func patch(root string, hunks []hunk) (map[string]string, error) {
	files := map[string]string{}
	for _, h := range hunks {
		if _, read := files[h.file]; !read {
			text, err := os.ReadFile(filepath.Join(root, h.file))
			if err != nil {
				return nil, err
			}
			files[h.file] = string(text)
		}
		var err error
		files[h.file], err = h.apply(files[h.file])
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// writeOverlay stores files in dir, and returns the path to give to go's -overlay flag.
// Its keys are relative, which go resolves against its working directory.
func writeOverlay(dir string, files map[string]string) (string, error) {
	replace := map[string]string{}
	for name, text := range files {
		replace[name] = filepath.Join(dir, fmt.Sprint(len(replace), "-", filepath.Base(name)))
		if err := os.WriteFile(replace[name], []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	text, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, text, 0o600)
}
