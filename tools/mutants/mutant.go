package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	patchDir = "testdata/mutants"

	noLaw = "none" // for a bug that no law covers: any failure of the test catches it

	expectHarmless = "harmless" // the test must still pass
	expectReplay   = "replay"   // the printed command must reproduce the shrunk history in one run
	expectCertain  = "certain"  // a fixed history or seed catches it on a fixed schedule, so CI may pick it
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

// sample returns n of the mutants that are certain to be caught. The same seed picks the same.
func sample(mutants []mutant, n int, seed string) ([]mutant, error) {
	mutants = slices.DeleteFunc(slices.Clone(mutants), func(m mutant) bool { return m.expect != expectCertain })
	if len(mutants) < n {
		return nil, fmt.Errorf("cannot pick %d mutants: only %d are certain to be caught", n, len(mutants))
	}
	rank := func(m mutant) []byte {
		sum := sha256.Sum256([]byte(seed + "/" + m.name))
		return sum[:]
	}
	slices.SortFunc(mutants, func(a, b mutant) int { return bytes.Compare(rank(a), rank(b)) })
	return mutants[:n], nil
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
	if !slices.Contains([]string{"", expectHarmless, expectReplay, expectCertain}, m.expect) {
		return m, fmt.Errorf("cannot expect %q; use %s, %s or %s", m.expect, expectHarmless, expectReplay, expectCertain)
	}
	m.hunks, err = parseHunks(diff)
	return m, err
}
