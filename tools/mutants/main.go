// Command mutants plants each known bug of testdata/mutants in turn, and checks that the intended
// law catches it. It never changes the work tree. Run it from the root of the repository:
//
//	go run -C tools ./mutants [flags] [regexp of names]
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	status := run(ctx, "..", os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

func run(ctx context.Context, root string, args []string, stdout, stderr io.Writer) (status int) {
	flags := flag.NewFlagSet("mutants", flag.ContinueOnError)
	flags.SetOutput(stderr)
	jobs := flags.Int("j", runtime.GOMAXPROCS(0), "how many mutants to try at once")
	timeout := flags.Duration("timeout", 5*time.Minute, "how long each test may run")
	verbose := flags.Bool("v", false, "print each mutant's bug and test output")
	picks := flags.Int("sample", 0, "try only this many, of those that are certain to be caught")
	seed := flags.String("seed", "", "any text, such as a commit's hash, that picks the sample")
	lanes := flags.String("matrix", "", "print which of the lanes whose tests match this regexp catch each mutant")
	if flags.Parse(args) != nil {
		return 2
	}
	filter, err := regexp.Compile(flags.Arg(0))
	if err != nil || flags.NArg() > 1 || *jobs < 1 || *timeout <= 0 || *picks < 0 {
		fmt.Fprintln(stderr, "usage: mutants [-j N] [-timeout 5m] [-v] [-sample N [-seed TEXT]] [-matrix REGEXP] [regexp of names]")
		return 2
	}
	mutants, err := load(root, filter)
	if err == nil && *picks > 0 {
		mutants, err = sample(mutants, *picks, *seed)
	}
	if err != nil {
		fmt.Fprintln(stderr, "mutants:", err)
		return 1
	}
	t := &tester{root: root, timeout: *timeout}
	var ok bool
	if *lanes == "" {
		ok = printTable(stdout, mutants, tryAll(ctx, t.try, mutants, *jobs), *verbose)
	} else {
		ok = printMatrix(stdout, mutants, tryAll(ctx, t.tryLanes(*lanes), mutants, *jobs))
	}
	if !ok {
		return 1
	}
	return 0
}

// tryAll returns at once. Each mutant's result arrives on the channel of the same index.
func tryAll(ctx context.Context, try func(context.Context, mutant) result, mutants []mutant, jobs int) []chan result {
	results := make([]chan result, len(mutants))
	for i := range results {
		results[i] = make(chan result, 1)
	}
	go func() {
		var group errgroup.Group
		group.SetLimit(jobs)
		for i, m := range mutants {
			group.Go(func() error {
				began := time.Now()
				r := try(ctx, m)
				r.took = time.Since(began)
				results[i] <- r
				return nil
			})
		}
	}()
	return results
}
