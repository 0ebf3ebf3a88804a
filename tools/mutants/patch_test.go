package main

import (
	"regexp"
	"strings"
	"testing"
)

const header = "Bug: b\nLaw: L\nPackage: .\nTest: T\n\n"

func TestApply(t *testing.T) {
	const file = "a\n\tx  = 1\nb\n\nb\n-- sql\n"
	for hunks, want := range map[string]string{
		"@@ -90,1 +90,1 @@\n-x = 1\n+x = 2\n": "a\nx = 2\nb\n\nb\n-- sql\n",
		"@@\n a\n+new\n@@\n b\n\n-b\n+c\n":    "a\nnew\n\tx  = 1\nb\n\nc\n-- sql\n",
		"@@\n--- sql\n":                       "a\n\tx  = 1\nb\n\nb\n",
		"@@\n-b\n":                            "fits 2 places",
		"@@\n-x = 3\n":                        "fits 0 places",
	} {
		text := header + "diff --git a/f b/f\nindex 1..2\n--- a/f\n+++ b/f\n" + hunks
		for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") + "\r\n"} {
			m, err := parse("m", saved)
			got := file
			for i := 0; err == nil && i < len(m.hunks); i++ {
				got, err = m.hunks[i].apply(got)
			}
			if err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
				t.Errorf("%q: got %q, %v; want %q", saved, got, err, want)
			}
		}
	}
}

func TestParseRefuses(t *testing.T) {
	const diff = "+++ b/f\n@@\n-a\n"
	for text, want := range map[string]string{
		"Bug: b\n\n" + diff:              "the header needs",
		"Lore: x\n" + header + diff:      "not a header line",
		"Expect: much\n" + header + diff: "cannot expect",
		header:                           "no hunk",
		header + diff + "b\n":            "must begin with",
		header + "@@\n-a\n":              "each hunk needs",
		header + "+++ b/../f\n@@\n-a\n":  "each hunk needs",
		header + "+++ b/f\n@@\n+a\n":     "each hunk needs",
		header + "+++ b/f\n@@\n-a\n+a\n": "each hunk needs",
	} {
		if _, err := parse("m", text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

// TestStoredMutantsFit finds a stale patch at once, where running the mutants takes minutes.
func TestStoredMutantsFit(t *testing.T) {
	const root = "../.."
	mutants, err := load(root, regexp.MustCompile(""))
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range mutants {
		if _, err := patch(root, m.hunks); err != nil {
			t.Errorf("mend %s/%s.patch: %v", patchDir, m.name, err)
		}
	}
}
