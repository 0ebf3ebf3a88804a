package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/sqlite"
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

// addCompletion adds cobra's own commands with examples, and completes the names of collections.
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
		if strings.Contains(cmd.Use, "NAME") {
			cmd.ValidArgsFunction = completeName
		}
	}
}

func descendants(cmd *cobra.Command) (all []*cobra.Command) {
	for _, sub := range cmd.Commands() {
		all = append(append(all, sub), descendants(sub)...)
	}
	return all
}

func completeName(cmd *cobra.Command, args []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
	if len(args) == 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	if len(args) == 1 {
		_ = reading(cmd.Context(), args[0], func(db *cache.DB) error { // a file that cannot be read has nothing to offer
			info, err := db.Inspect(cmd.Context())
			names = collectionsOf(info, cmd.Flag("scope").Value.String())
			return err
		})
	}
	unfit := func(name string) bool { return !strings.HasPrefix(name, prefix) || printable(name) != name }
	return slices.DeleteFunc(names, unfit), cobra.ShellCompDirectiveNoFileComp
}
