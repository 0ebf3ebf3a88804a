package racetest

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// A test that is renamed would otherwise drop out from under the detector without a word.
func TestEveryListedTestExists(t *testing.T) {
	calls, names := regexp.MustCompile(`(?s)racetest\.Only\(t,.*?"\s*,?\s*\)`), regexp.MustCompile(`"(Test\w+)`)
	listed := 0
	for _, pattern := range []string{"../../../*", "../../../*/*"} {
		dirs, _ := filepath.Glob(pattern) // the patterns are valid
		for _, dir := range dirs {
			code := testCode(t, dir)
			for _, name := range names.FindAllStringSubmatch(strings.Join(calls.FindAllString(code, -1), ""), -1) {
				if listed++; !strings.Contains(code, "func "+name[1]+"(") {
					t.Errorf("%s lists %s, and has no such test", dir, name[1])
				}
			}
		}
	}
	if listed == 0 {
		t.Error("no list was found")
	}
}

func testCode(t *testing.T, dir string) string {
	files, _ := filepath.Glob(filepath.Join(dir, "*_test.go"))
	var code strings.Builder
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		code.Write(text)
	}
	return code.String()
}
