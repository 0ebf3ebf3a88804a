// Command claimcache keeps a local SQLite copy of server data, and queries it.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
)

const (
	exitFailure   = 1
	exitWrongCall = 2
)

func main() {
	// Without this a closed pipe would end the process before it released its claim.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the process at once
	os.Exit(execute(ctx))
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "claimcache",
		Short: "Keep a local SQLite copy of server data, and query it",
		Long: "Keep a local SQLite copy of server data, and query it.\n\n" +
			"DB is the cache file and NAME a collection in it. Data goes to stdout as JSON Lines,\n" +
			"progress and errors to stderr. The exit status is 1 for a failure and 2 for a wrong call.",
		Example: "  claimcache sync app.db users --poll users.json --key id --once\n" +
			"  claimcache rows app.db users --eq active=true --order name",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(syncCommand(), rowsCommand(), watchCommand(), sqlCommand(), statusCommand(), checkCommand(), gcCommand(),
		resyncCommand(), dropCommand(), purgeCommand(), backupCommand(), exportCommand(), rebuildCommand(), outboxCommand(), versionCommand())
	addCompletion(root)
	return root
}

func execute(ctx context.Context) int {
	root := rootCommand()
	if len(os.Args) == 1 {
		fmt.Fprint(os.Stderr, root.UsageString())
		return exitWrongCall
	}

	cmd, err := root.ExecuteContextC(ctx)
	_, failed := errors.AsType[failure](err)
	switch {
	case err == nil || closedPipe(err):
		return 0
	case !failed || errors.Is(err, query.ErrInvalid) || errors.Is(err, cache.ErrInvalidOption):
		note("%v\nRun '%s --help' for usage.", err, cmd.CommandPath())
		return exitWrongCall
	case ctx.Err() != nil:
		note("interrupted")
	case isOlder(err):
		note("%v\n'claimcache gc' does that. Older releases cannot open it afterwards.", err)
	case errors.Is(err, cache.ErrDamaged) && cmd.Name() != "rebuild":
		note("%v\nIf it is a cache file, 'claimcache rebuild' replaces it and rescues its outbox.", err)
	case errors.Is(err, cache.ErrUnsent):
		note("%v\nSee 'claimcache outbox list', or give --force.", err)
	default:
		note("%v", err)
	}
	return exitFailure
}

// A failure is an error that a command met at its work, with valid arguments. Every other error, including
// those of cobra, is a mistake in how the command was called.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

func failed(err error) error {
	if err == nil {
		return nil
	}
	return failure{err}
}

func closedPipe(err error) bool {
	const brokenPipe, noData = syscall.Errno(109), syscall.Errno(232) // on Windows
	write, ok := errors.AsType[*os.PathError](err)
	return ok && write.Path == os.Stdout.Name() &&
		(errors.Is(err, syscall.EPIPE) || runtime.GOOS == "windows" && (errors.Is(err, brokenPipe) || errors.Is(err, noData)))
}

// needsSubcommand is the RunE of a command that only groups others.
func needsSubcommand(cmd *cobra.Command, _ []string) error {
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	return fmt.Errorf("%s takes one of %v", cmd.Name(), names)
}

// arguments requires one argument for each name.
func arguments(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != len(names) {
			return fmt.Errorf("%s takes the arguments %v, but got %d", cmd.Name(), names, len(args))
		}
		if i := slices.Index(args, ""); i >= 0 {
			return fmt.Errorf("%s cannot be empty", names[i])
		}
		return nil
	}
}
