package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var record = flag.Bool("record", false, "rewrite testdata/promises.txt, as a release does")

// promisesOf lists what a script can rely on in a command and those under it.
func promisesOf(cmd *cobra.Command) []string {
	path := cmd.CommandPath()
	var required []string
	for _, word := range strings.Fields(cmd.Use)[1:] {
		if word != strings.ToUpper(word) || strings.ContainsAny(word[:1], "[(-") {
			break
		}
		required = append(required, word)
	}
	promises := []string{fmt.Sprintf("%s takes %v", path, required)}
	for _, alias := range cmd.Aliases {
		promises = append(promises, path+" is also "+alias)
	}
	required = nil
	describe := func(f *pflag.Flag) {
		promises = append(promises, fmt.Sprintf("%s --%s %s, by default %q", path, f.Name, f.Value.Type(), f.DefValue))
		if f.Shorthand != "" {
			promises = append(promises, fmt.Sprintf("%s --%s is also -%s", path, f.Name, f.Shorthand))
		}
		if f.Annotations[cobra.BashCompOneRequiredFlag] != nil {
			required = append(required, "--"+f.Name)
		}
	}
	cmd.InitDefaultVersionFlag()
	cmd.LocalFlags().VisitAll(describe)
	cmd.InheritedFlags().VisitAll(describe)
	promises = append(promises, fmt.Sprintf("%s requires the flags %v", path, required))
	for _, sub := range cmd.Commands() {
		promises = append(promises, promisesOf(sub)...)
	}
	return promises
}

// without returns the promises of all that are not among these.
func without(all, these []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(line string) bool { return slices.Contains(these, line) })
}

func TestEveryPromisedCommandAndFlagIsThere(t *testing.T) {
	const path = "testdata/promises.txt"
	present := slices.Sorted(slices.Values(promisesOf(rootCommand())))
	if *record {
		if err := os.WriteFile(path, []byte(strings.Join(present, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	text, err := os.ReadFile(path)
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	if err != nil || len(promised) == 0 {
		t.Fatalf("%s has no promises: %v", path, err)
	}
	if broken := without(promised, present); len(broken) > 0 {
		t.Errorf("these promises are broken:\n- %s", strings.Join(broken, "\n- "))
	}
}

func TestEachBreakOfTheCommandLineIsCaught(t *testing.T) {
	changed := func(change func(*cobra.Command)) []string {
		root, get := &cobra.Command{Use: "tool"}, &cobra.Command{Use: "get DB [flags]", Aliases: []string{"g"}}
		root.AddCommand(get)
		get.Flags().IntP("limit", "n", 10, "")
		change(get)
		return promisesOf(root)
	}
	released := changed(func(*cobra.Command) {})
	for name, change := range map[string]func(*cobra.Command){
		"a command goes":           func(c *cobra.Command) { c.Parent().RemoveCommand(c) },
		"an alias goes":            func(c *cobra.Command) { c.Aliases = nil },
		"an argument is added":     func(c *cobra.Command) { c.Use = "get DB NAME" },
		"a flag goes":              func(c *cobra.Command) { c.ResetFlags() },
		"a flag's type changes":    func(c *cobra.Command) { c.ResetFlags(); c.Flags().StringP("limit", "n", "10", "") },
		"a flag's default changes": func(c *cobra.Command) { c.Flag("limit").DefValue = "20" },
		"a shorthand goes":         func(c *cobra.Command) { c.Flag("limit").Shorthand = "" },
		"a flag becomes required":  func(c *cobra.Command) { _ = c.MarkFlagRequired("limit") },
	} {
		if len(without(released, changed(change))) == 0 {
			t.Errorf("%s: no promise is broken", name)
		}
	}
	grown := changed(func(c *cobra.Command) { c.Flags().Bool("all", false, "") })
	if added, broken := without(grown, released), without(released, grown); len(added) != 1 || len(broken) > 0 {
		t.Errorf("a new flag added %q and broke %q", added, broken)
	}
}
