// Bench compares claimcache with what else could do its work: seven workloads with bare SQLite,
// first syncs with a plain bulk load, and a file of many scopes with one of few. With -peer it also
// runs TanStack DB and PowerSync's client. docs/reference/performance.md describes them.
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
	loads           []load
	scopes          []scopeStep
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
	flags.BoolVar(&s.peer, "peer", false, "also run TanStack DB on the workloads, and PowerSync's client on F2; needs Node")
	flags.BoolVar(&s.json, "json", false, "print JSON instead of a table")
	flags.StringVar(&s.chart, "chart", "", "also draw the workloads' times in this SVG `file`")
	flags.StringVar(&s.profiles, "profiles", "", "write CPU profiles to this `directory`")
	only := flags.String("only", "W,F,S", "what to run: "+choices+"; a letter stands for its whole group")
	if err := flags.Parse(args); err != nil {
		return s, err
	}
	err = s.choose(strings.Split(*only, ","))
	switch {
	case flags.NArg() > 0:
		err = fmt.Errorf("%q is not a flag", flags.Arg(0))
	case s.rows <= 0 || s.rows%commitRows != 0 || s.rows%stride == 0:
		err = fmt.Errorf("-rows must be a positive multiple of %d, and not of %d", commitRows, stride)
	case s.chart != "" && len(s.only) == 0:
		err = errors.New("-chart draws the workloads, so -only must name one")
	case s.count <= 0:
		err = errors.New("-count must be at least 1")
	}
	if err != nil {
		fmt.Fprintln(stderr, "bench:", err)
	}
	return s, err
}

const choices = "the workloads W1 to W7, the first syncs F1 to F5, the steps S1 to S3 beside many scopes"

func (s *settings) choose(names []string) error {
	known := map[string]bool{}
	chosen := func(name string) bool {
		known[name], known[name[:1]] = true, true
		return slices.Contains(names, name) || slices.Contains(names, name[:1])
	}
	s.only = slices.DeleteFunc(workloads(), func(w workload) bool { return !chosen(w.name) })
	s.loads = slices.DeleteFunc(loads(), func(l load) bool { return !chosen(l.name) })
	s.scopes = slices.DeleteFunc(scopeSteps(), func(step scopeStep) bool { return !chosen(step.name) })
	if len(s.only) > 0 && s.only[0].name != "W1" {
		s.only = append(workloads()[:1], s.only...) // it makes the file for the others
	}
	for _, name := range names {
		if !known[name] {
			return fmt.Errorf("%q is not a benchmark; choose from %s", name, choices)
		}
	}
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
		err = r.tables(stdout, s)
	}
	if err != nil || s.chart == "" {
		return err
	}
	return os.WriteFile(s.chart, r.chart(s.only, s.rows), 0o666)
}
