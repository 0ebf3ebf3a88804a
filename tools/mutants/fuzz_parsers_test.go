package main

import (
	"slices"
	"strings"
	"testing"
)

// FuzzPatch writes the patch that replaces one text with another, as editors save it, and applies it.
func FuzzPatch(f *testing.F) {
	f.Add("A bug: with a colon", "if a {\n\n\t@@ b", "-- c\n++ d", false)
	f.Add("é", "diff x", `\ y`, true)
	f.Fuzz(func(t *testing.T, bug, before, after string, windows bool) {
		bug = strings.Join(strings.Fields(bug), " ")
		if bug == "" || before == after || strings.Contains(before+after, "\r") {
			return
		}
		removed, added := strings.Split(before, "\n"), strings.Split(after, "\n")
		if strings.HasPrefix(removed[len(removed)-1], "-- ") && strings.HasPrefix(added[0], "++ ") {
			return // with no line counts, that reads as the next file's header
		}
		text := "Bug: " + bug + "\nLaw: L\nPackage: ./p\nTest: T\n\n--- a/p/f.go\n+++ b/p/f.go\n@@ -1 +1 @@\n first\n-" +
			strings.Join(removed, "\n-") + "\n+" + strings.Join(added, "\n+") + "\n last\n"
		if windows {
			text = "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
		}
		m, err := parse("name", text)
		if err != nil || m.bug != bug || len(m.hunks) != 1 || m.hunks[0].file != "p/f.go" || !slices.Equal(m.hunks[0].before[1:len(removed)+1], removed) {
			t.Fatalf("%q was read as %+v, %v", text, m, err)
		}
		file := func(middle string) string { return "package p\nfirst\n" + middle + "\nlast\n" }
		if got, err := m.hunks[0].apply(file(before)); err != nil || got != file(after) {
			t.Fatalf("%q made %q, %v", text, got, err)
		}
	})
}
