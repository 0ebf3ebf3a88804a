package main

import (
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/claimcache/claimcache/internal/api"
)

var (
	baselinePath   = flag.String("baseline", "", "the baseline of commands and flags")
	recordBaseline = flag.Bool("record", false, "rewrite the baseline")
)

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

func TestBaseline(t *testing.T) {
	if *baselinePath == "" {
		t.Skip("make api runs it")
	}
	if err := api.Check(*baselinePath, promisesOf(rootCommand()), *recordBaseline); err != nil {
		t.Fatal(err)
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
	baseline := filepath.Join(t.TempDir(), "cli.txt")
	if err := api.Record(baseline, changed(func(*cobra.Command) {})); err != nil {
		t.Fatal(err)
	}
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
		if _, err := api.Compare(baseline, changed(change)); !errors.Is(err, api.ErrBroken) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	added, err := api.Compare(baseline, changed(func(c *cobra.Command) { c.Flags().Bool("all", false, "") }))
	if err != nil || len(added) != 1 {
		t.Errorf("a new flag: got %q and %v", added, err)
	}
}
