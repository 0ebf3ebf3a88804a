package main

import (
	"strings"
	"testing"
)

func TestEveryHelpHasAnExampleThatParses(t *testing.T) {
	u := newUser(t)
	root := rootCommand()
	for _, cmd := range append(descendants(root), root) {
		if help := u.run(0, "", strings.TrimPrefix(cmd.CommandPath(), "claimcache")+" --help"); !strings.Contains(help, "Examples:\n  "+cmd.CommandPath()) {
			t.Errorf("%s --help is\n%s", cmd.CommandPath(), help)
		}
		for example := range strings.Lines(strings.ReplaceAll(cmd.Example, "\\\n", "")) {
			found, flags, err := rootCommand().Find(strings.Fields(example)[1:])
			if err == nil {
				err = found.ParseFlags(flags)
			}
			if err != nil {
				t.Errorf("%s: %v", example, err)
			}
		}
	}
}

func TestVersionAndCompletion(t *testing.T) {
	u := filled(t)
	if got := u.run(0, "", "version"); !strings.Contains(got, "file format 2") || got != u.run(0, "", "--version") {
		t.Errorf("version printed %s", got)
	}
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		if script := u.run(0, "", "completion "+shell); !strings.Contains(script, "__complete") {
			t.Errorf("the script for %s is\n%s", shell, script)
		}
	}
	u.run(0, "", "sync --once --poll users.json --key id a.db", "u\x1b[2J")
	u.prints("__complete rows a.db u", "users", ":4")
	u.prints("__complete outbox list a.db u", "users", ":4")
	u.prints("__complete drop a.db x", ":4")
	u.prints("__complete rows missing.db u", ":4")
}
