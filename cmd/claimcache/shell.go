package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

func version() string {
	release := "(devel)"
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		release = build.Main.Version
	}
	return fmt.Sprintf("%s (file format %d, %s %s/%s)", release, sqlite.FormatVersion, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the release, and the newest file format that it reads",
		Example: "  claimcache version",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Println("claimcache version", version())
			return failed(err)
		},
	}
}

// addCompletion adds cobra's own commands with examples, and completes collections, scopes and modes.
func addCompletion(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	examples := map[string]string{
		"help":       "help sync",
		"completion": "completion bash > ~/.local/share/bash-completion/completions/claimcache",
		"bash":       "completion bash > ~/.local/share/bash-completion/completions/claimcache",
		"zsh":        `completion zsh > "${fpath[1]}/_claimcache"`,
		"fish":       "completion fish > ~/.config/fish/completions/claimcache.fish",
		"powershell": "completion powershell | Out-String | Invoke-Expression",
	}
	for _, cmd := range descendants(root) {
		if example, found := examples[cmd.Name()]; found {
			cmd.Example = "  claimcache " + example
		}
		if cmd.Name() == "completion" {
			cmd.RunE = needsSubcommand
		}
		if cmd.Name() == "help" {
			cmd.Args = namesCommand
		}
		if strings.Contains(cmd.Use, "NAME") {
			cmd.ValidArgsFunction = completeName
		}
		// These fail only for a command that has no such flag.
		_ = cmd.RegisterFlagCompletionFunc("scope", completeScope)
		_ = cmd.RegisterFlagCompletionFunc("mode", cobra.FixedCompletions([]string{"eager", "progressive", "on-demand"}, cobra.ShellCompDirectiveNoFileComp))
	}
}

func descendants(cmd *cobra.Command) (all []*cobra.Command) {
	for _, sub := range cmd.Commands() {
		all = append(append(all, sub), descendants(sub)...)
	}
	return all
}

// namesCommand requires the arguments of help to name a command.
func namesCommand(help *cobra.Command, args []string) error {
	cmd, rest, err := help.Root().Find(args)
	if err != nil {
		return err
	}
	return cobra.NoArgs(cmd, rest)
}

func completeName(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	switch len(args) {
	case 0:
		return nil, cobra.ShellCompDirectiveDefault
	case 1:
		return completeFrom(cmd, args[0], prefix, func(info cache.FileInfo) []string { return collectionsOf(info, cmd.Flag("scope").Value.String()) })
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

func completeScope(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return completeFrom(cmd, args[0], prefix, scopesOf)
}

func completeFrom(cmd *cobra.Command, path, prefix string, list func(cache.FileInfo) []string) (names []string, _ cobra.ShellCompDirective) {
	// The error is dropped, since a file that cannot be read simply offers no completions.
	_ = reading(cmd.Context(), path, func(db *cache.DB) error {
		info, err := db.Inspect(cmd.Context())
		names = list(info)
		return err
	})
	unfit := func(name string) bool {
		return name == "" || !strings.HasPrefix(name, prefix) || printable(name) != name
	}
	return slices.DeleteFunc(names, unfit), cobra.ShellCompDirectiveNoFileComp
}
