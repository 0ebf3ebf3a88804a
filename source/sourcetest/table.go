package sourcetest

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

const envUpdate = "SOURCETEST_UPDATE"

// CheckTable fails t unless the Markdown file at path has a row for each harness, as its
// declarations give it, in a table of adapters against laws. With SOURCETEST_UPDATE=1 in the
// environment it writes the rows instead, and appends the table if the file has none.
func CheckTable(t testing.TB, path string, harnesses ...Harness) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	have := strings.Split(strings.ReplaceAll(string(text), "\r\n", "\n"), "\n")
	want := withRows(slices.Clone(have), harnesses)
	switch {
	case slices.Equal(have, want):
	case os.Getenv(envUpdate) == "":
		t.Errorf("the table of adapters in %s is out of date; run this test with %s=1", path, envUpdate)
	default:
		if err := os.WriteFile(path, []byte(strings.Join(want, "\n")), 0o666); err != nil {
			t.Fatal(err)
		}
	}
}

// withRows replaces the rows of every adapter that one of harnesses names.
func withRows(lines []string, harnesses []Harness) []string {
	header := []string{"adapter", "mode"}
	for _, l := range laws() {
		header = append(header, l.name)
	}
	header = append(header, "lacks")
	if !slices.Contains(lines, tableRow(header)) {
		lines = append(lines, tableRow(header), tableRow(slices.Repeat([]string{"---"}, len(header))), "")
	}
	first := min(slices.Index(lines, tableRow(header))+2, len(lines))
	end := first
	for end < len(lines) && strings.HasPrefix(lines[end], "|") {
		end++
	}
	rows := slices.DeleteFunc(slices.Clone(lines[first:end]), func(row string) bool {
		return slices.ContainsFunc(harnesses, func(h Harness) bool { return strings.HasPrefix(row, tableRow([]string{h.Name})) })
	})
	for _, h := range harnesses {
		rows = append(rows, h.row())
	}
	slices.Sort(rows)
	return slices.Replace(lines, first, end, rows...)
}

func (h Harness) row() string {
	cells := []string{h.Name, string(h.Mode)}
	for _, l := range laws() {
		switch played, inMode := l.scenesFor(h); {
		case inMode == 0:
			cells = append(cells, "n/a")
		case len(played) == inMode:
			cells = append(cells, "all")
		default:
			cells = append(cells, fmt.Sprintf("%d of %d", len(played), inMode))
		}
	}
	return tableRow(append(cells, h.reasons()))
}

func (h Harness) reasons() string {
	var reasons []string
	for _, c := range capabilities() {
		if !h.has(c) {
			reasons = append(reasons, fmt.Sprintf("%s: %s", c, h.Lacks[c]))
		}
	}
	if reasons == nil {
		return "nothing"
	}
	return strings.Join(reasons, "; ")
}

func tableRow(cells []string) string {
	escape := strings.NewReplacer("|", `\|`, "\n", " ")
	row := "|"
	for _, cell := range cells {
		row += " " + escape.Replace(cell) + " |"
	}
	return row
}
