// Bench runs seven workloads on claimcache, on bare SQLite and, with -peer, on TanStack DB's
// SQLite persistence. docs/reference/performance.md describes them.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
)

type settings struct {
	rows, count     int
	only            []workload
	peer, json      bool
	chart, profiles string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	status := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (status int) {
	var err error
	if text := os.Getenv(jobVariable); text != "" {
		err = runJob(ctx, text, stdout)
	} else if s, wrong := parse(args, stderr); wrong == nil {
		err = s.run(ctx, stdout, stderr)
	} else if !errors.Is(wrong, flag.ErrHelp) {
		return 2
	}
	if err != nil {
		fmt.Fprintln(stderr, "bench:", err)
		return 1
	}
	return 0
}

// parse reads the flags. It has already printed any error that it returns.
func parse(args []string, stderr io.Writer) (s settings, err error) {
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.IntVar(&s.rows, "rows", 100_000, "the size of the data set, a multiple of 1000")
	flags.IntVar(&s.count, "count", 1, "repeats, which take turns; medians are reported")
	flags.BoolVar(&s.peer, "peer", false, "also run the Node peer, in both forms")
	flags.BoolVar(&s.json, "json", false, "print JSON instead of a table")
	flags.StringVar(&s.chart, "chart", "", "also draw the times in this SVG `file`")
	flags.StringVar(&s.profiles, "profiles", "", "write CPU profiles to this `directory`")
	only := flags.String("only", "W1,W2,W3,W4,W5,W6,W7", "the workloads; W1 always runs, to make the file")
	if err := flags.Parse(args); err != nil {
		return s, err
	}
	err = s.choose(strings.Split(*only, ","))
	switch {
	case flags.NArg() > 0:
		err = fmt.Errorf("%q is not a flag", flags.Arg(0))
	case s.rows <= 0 || s.rows%commitRows != 0 || s.rows%stride == 0:
		err = fmt.Errorf("-rows must be a positive multiple of %d, and not of %d", commitRows, stride)
	case s.count <= 0:
		err = errors.New("-count must be at least 1")
	}
	if err != nil {
		fmt.Fprintln(stderr, "bench:", err)
	}
	return s, err
}

func (s *settings) choose(names []string) error {
	for _, name := range names {
		if _, found := workloadNamed(name); !found {
			return fmt.Errorf("%q is not a workload; choose from W1 to W7", name)
		}
	}
	s.only = slices.DeleteFunc(workloads(), func(w workload) bool { return w.name != "W1" && !slices.Contains(names, w.name) })
	return nil
}

func (s settings) run(ctx context.Context, stdout, stderr io.Writer) error {
	// The directories are made first, so that a long run does not fail at its end for want of one.
	for _, dir := range []string{filepath.Clean(s.profiles), filepath.Dir(s.chart)} {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return err
		}
	}
	r, err := s.compare(ctx, stderr)
	if err != nil {
		return err
	}
	if s.json {
		err = json.NewEncoder(stdout).Encode(r)
	} else {
		err = r.table(stdout, s.only)
	}
	if err != nil || s.chart == "" {
		return err
	}
	return os.WriteFile(s.chart, r.chart(s.only, s.rows), 0o666)
}
