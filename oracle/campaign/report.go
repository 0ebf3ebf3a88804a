package campaign

import (
	"fmt"
	"regexp"
	"runtime/debug"
	"strings"
)

const setupPrefix = "setup error: "

// A trial is a history, as JSON, and how it went.
type trial struct {
	history []byte
	outcome outcome
}

// describe puts the first failure first. Every other line is labelled, so that neither a reader nor
// a tool takes a later failure for the cause.
func (c trial) describe() string {
	var b strings.Builder
	label := func(prefix, text string) {
		for line := range strings.SplitSeq(strings.TrimSpace(text), "\n") {
			b.WriteString("\n" + prefix + line)
		}
	}
	if first := c.outcome.failures[0]; lawOf(first) != "" {
		label("", first.Error())
	} else {
		label(setupPrefix, first.Error())
	}
	for _, err := range c.outcome.failures[1:] {
		label("later: ", err.Error())
	}
	for _, line := range c.outcome.logs {
		label("log: ", line)
	}
	label("history: ", string(c.history))
	return b.String()
}

func replayCommand(property string, seed uint64, history []byte, test string) string {
	return fmt.Sprintf("%s=%s %s=%d %s=%s go test %s -run %s -count=1 -v",
		envProperty, property, envSeed, seed, envPath, encodePath(property, history),
		testPackage(), runPattern(test))
}

// testPackage returns the import path of the package under test, which works from any directory of
// its module. The caller of Run may be a library, so the stack would not tell.
func testPackage() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		if path, isTest := strings.CutSuffix(info.Path, ".test"); isTest {
			return path
		}
	}
	return "./..."
}

// runPattern returns a -run argument, quoted for a shell, that selects exactly this test.
func runPattern(test string) string {
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(test), "/", "$/^") + "$"
	return "'" + strings.ReplaceAll(pattern, "'", `'\''`) + "'"
}
