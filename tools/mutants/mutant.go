package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

const (
	patchDir = "testdata/mutants"

	expectHarmless = "harmless" // the test must still pass
	expectReplay   = "replay"   // the printed command must reproduce the shrunk history in one run
)

// A mutant is one patch file: a header of "Key: value" lines, then a unified diff.
type mutant struct {
	name, bug, law, expect string
	target
	hunks []hunk
}

// A target is the tests that should catch a mutant.
type target struct{ pkg, test string }

func (m mutant) wanted() verdict {
	if m.expect == expectHarmless {
		return passed
	}
	return caught
}

func load(root string, filter *regexp.Regexp) ([]mutant, error) {
	entries, err := os.ReadDir(filepath.Join(root, patchDir))
	if err != nil {
		return nil, fmt.Errorf("run this as go run -C tools ./mutants: %w", err)
	}
	var mutants []mutant
	for _, entry := range entries {
		name, isPatch := strings.CutSuffix(entry.Name(), ".patch")
		if !isPatch || !filter.MatchString(name) {
			continue
		}
		text, err := os.ReadFile(filepath.Join(root, patchDir, entry.Name()))
		if err != nil {
			return nil, err
		}
		m, err := parse(name, string(text))
		if err != nil {
			return nil, fmt.Errorf("%s/%s: %w", patchDir, entry.Name(), err)
		}
		mutants = append(mutants, m)
	}
	if len(mutants) == 0 {
		return nil, fmt.Errorf("no patch in %s matches %q", patchDir, filter)
	}
	return mutants, nil
}

func parse(name, text string) (m mutant, err error) {
	m.name = name
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	header, diff, _ := strings.Cut(strings.TrimSpace(text), "\n\n")
	fields := map[string]*string{"Bug": &m.bug, "Law": &m.law, "Package": &m.pkg, "Test": &m.test, "Expect": &m.expect}
	for line := range strings.SplitSeq(header, "\n") {
		key, value, _ := strings.Cut(line, ":")
		if fields[key] == nil {
			return m, fmt.Errorf("%q is not a header line; use Bug, Law, Package, Test and Expect, then a blank line", line)
		}
		*fields[key] = strings.TrimSpace(value)
	}
	if m.bug == "" || m.law == "" || m.pkg == "" || m.test == "" {
		return m, errors.New("the header needs Bug, Law, Package and Test")
	}
	if m.expect != "" && m.expect != expectHarmless && m.expect != expectReplay {
		return m, fmt.Errorf("cannot expect %q; use %s or %s", m.expect, expectHarmless, expectReplay)
	}
	m.hunks, err = parseHunks(diff)
	return m, err
}
