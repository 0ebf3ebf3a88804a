package main

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
)

const (
	toySource = "package toy\n\nfunc live(now int) bool {\n\treturn now < 10\n}\n"
	toyTest   = `package toy

import (
	"os"
	"testing"
)

// campaign reports as a real one does. Played whole it never passes, so only a replay can be its control.
func campaign(t *testing.T, broken bool) {
	switch {
	case broken:
		t.Fatalf("toy: generated history 1 of 1 failed\nlaw HalfOpen violated: live\nhistory: 10\nreplay: ORACLE_PATH=10 go test -v -run %s", t.Name())
	case os.Getenv("ORACLE_PATH") == "":
		t.Fatal("the whole campaign has run")
	}
	t.Log("toy: replayed history passed: 10")
}

func TestCampaign(t *testing.T) { campaign(t, live(10)) }

func TestFailingCampaign(t *testing.T) { campaign(t, true) }

func TestEdge(t *testing.T) {
	if live(10) {
		t.Fatal("law HalfOpen violated: live at expiry")
	}
}

func TestAlwaysFails(t *testing.T) { t.Fatal("law HalfOpen violated: always") }

func TestNeedsServer(t *testing.T) {
	t.Run("lane", func(t *testing.T) {
		t.Log("looking for a server")
		t.Skip("there is no server")
	})
}
`
)

func toyModule(t *testing.T) string {
	files := fstest.MapFS{
		"go.mod":      {Data: []byte("module toy\n\ngo 1.26\n")},
		"toy.go":      {Data: []byte(toySource)},
		"toy_test.go": {Data: []byte(toyTest)},
	}
	for name, p := range map[string]struct{ test, before, after string }{
		"edge":     {"TestEdge", "now < 10", "now <= 10"},
		"history":  {"TestCampaign", "now < 10", "now <= 10"},
		"anyway":   {"TestFailingCampaign", "now < 10", "now <= 10"},
		"early":    {"TestEdge", "now < 10", "now < 9"},
		"typo":     {"TestEdge", "now < 10", "later"},
		"moved":    {"TestEdge", "now < 11", "true"},
		"lacking":  {"TestNeedsServer", "now < 10", "now <= 10"},
		"unproven": {"TestAlwaysFails", "now < 10", "now <= 10"},
	} {
		files[patchDir+"/"+name+".patch"] = &fstest.MapFile{Data: fmt.Appendf(nil,
			"Bug: b\nLaw: HalfOpen\nPackage: .\nTest: %s\n\n+++ b/toy.go\n@@\n-return %s\n+return %s\n", p.test, p.before, p.after)}
	}
	root := t.TempDir()
	if err := os.CopyFS(root, files); err != nil {
		t.Fatal(err)
	}
	return root
}

func TestRunOnAModule(t *testing.T) {
	if testing.Short() {
		t.Skip("builds test binaries")
	}
	root := toyModule(t)
	for _, c := range []struct {
		args   []string
		status int
		rows   []string
	}{
		{[]string{"^edge$|lacking"}, 0, []string{
			`ok +edge +HalfOpen +caught`, `skip +lacking +HalfOpen +skipped +\d+s +there is no server\n`, `1 of 2 mutants as expected, 1 skipped`,
		}},
		{[]string{"early|typo|moved|unproven"}, 1, []string{
			`FAIL +early +HalfOpen +survived`, `FAIL +typo +HalfOpen +build error`, `undefined: later`,
			`FAIL +moved +HalfOpen +stale patch`, `FAIL +unproven +HalfOpen +setup error`, `0 of 4 mutants`,
		}},
		{[]string{"history|anyway"}, 1, []string{`ok +history +HalfOpen +caught`, `FAIL +anyway +HalfOpen +setup error`}},
		{[]string{"nothing"}, 1, []string{`no patch .* matches "nothing"`}},
		{[]string{"-sample", "1"}, 1, []string{`only 0 are certain`}},
		{[]string{"("}, 2, []string{`usage`}},
	} {
		var out strings.Builder
		if status := run(t.Context(), root, c.args, &out, &out); status != c.status {
			t.Errorf("%q: status %d, want %d", c.args, status, c.status)
		}
		for _, row := range c.rows {
			if !regexp.MustCompile(row).MatchString(out.String()) {
				t.Errorf("%q: no %q in\n%s", c.args, row, &out)
			}
		}
	}
	if text, err := os.ReadFile(filepath.Join(root, "toy.go")); err != nil || string(text) != toySource {
		t.Errorf("the work tree changed: %q, %v", text, err)
	}
}

func TestASampleRotatesThroughTheCertainMutantsAlone(t *testing.T) {
	all, err := load("../..", regexp.MustCompile(""))
	if err != nil {
		t.Fatal(err)
	}
	picked := map[string]bool{}
	for seed := range 500 {
		first, err := sample(all, 3, strconv.Itoa(seed))
		again, _ := sample(all, 3, strconv.Itoa(seed))
		if err != nil || len(first) != 3 || !reflect.DeepEqual(first, again) {
			t.Fatalf("seed %d picked %d mutants, or others the second time: %v", seed, len(first), err)
		}
		for _, m := range first {
			picked[m.name] = true
		}
	}
	for _, m := range all {
		if picked[m.name] != (m.expect == expectCertain) {
			t.Errorf("%s: picked is %v, and it expects %q", m.name, picked[m.name], m.expect)
		}
	}
}
