package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/poll"
	"github.com/claimcache/claimcache/source/pushpull"
)

// sourceFlags are the flags of sync that describe the source.
type sourceFlags struct {
	shape   electric.Shape
	mode    string
	poll    poll.URL // its URL may be a file's path
	server  pushpull.Server
	queries []string
	headers []string

	electricOnly, pollOnly, urlOnly, pushpullOnly []string // the flags' names
}

func (s *sourceFlags) addTo(cmd *cobra.Command) {
	f := cmd.Flags()
	in := func(group *[]string, name string) string {
		*group = append(*group, name)
		return name
	}
	f.StringVar(&s.shape.URL, "electric", "", "copy from the Electric server at `BASE_URL`")
	f.StringVar(&s.shape.Table, in(&s.electricOnly, "table"), "", "the Postgres `TABLE`")
	f.StringVar(&s.shape.Where, in(&s.electricOnly, "where"), "", "only rows that fit this `SQL` condition")
	f.StringArrayVar(&s.shape.Params, in(&s.electricOnly, "param"), nil, "the `VALUE` of $1 in --where, then of $2, and so on (repeatable)")
	f.StringSliceVar(&s.shape.Columns, in(&s.electricOnly, "columns"), nil, "only these `COLUMNS`, with commas between them")
	f.StringVar(&s.mode, in(&s.electricOnly, "mode"), "eager", "`MODE`: eager, progressive, or on-demand for only what watchers ask for")

	f.StringVar(&s.poll.URL, "poll", "", "copy the JSON or JSON Lines at `URL_OR_FILE`")
	f.StringArrayVar(&s.poll.Key, in(&s.pollOnly, "key"), nil, "the `FIELD` that identifies a row (repeatable, for a key of several)")
	f.DurationVar(&s.poll.Every, "every", 30*time.Second, "the pause between passes, or between pulls when no poke comes")
	f.StringVar(&s.poll.Array, in(&s.pollOnly, "array"), "", "the `FIELD` that holds the rows, if the JSON is one object")
	f.BoolVar(&s.poll.AllowEmpty, in(&s.pollOnly, "allow-empty"), false, "take empty input, or a missing --array, as no rows")
	f.StringVar(&s.poll.Pages.Next, in(&s.urlOnly, "next"), "", "the `FIELD` with the next page's URL or cursor (default: the Link header)")
	f.StringVar(&s.poll.Pages.CursorParam, in(&s.urlOnly, "cursor-param"), "", "the query `PARAMETER` that takes the cursor in --next")
	f.StringVar(&s.poll.Pages.NumberParam, in(&s.urlOnly, "page-param"), "", "the query `PARAMETER` that takes a page number")
	f.StringVar(&s.poll.Pages.More, in(&s.urlOnly, "more"), "", "the `FIELD` that is false on the last page")
	f.StringVar(&s.poll.Incremental.Param, in(&s.urlOnly, "since-param"), "", "fetch only changes, with this query `PARAMETER`")
	f.StringVar(&s.poll.Incremental.Field, in(&s.urlOnly, "since-field"), "", "the `FIELD` whose greatest value goes in --since-param")
	f.StringVar(&s.poll.Incremental.Deleted, in(&s.urlOnly, "deleted-field"), "", "the `FIELD` that marks a deleted row among the changes")
	f.DurationVar(&s.poll.Incremental.WholeEvery, in(&s.urlOnly, "whole-every"), 0, "with --since-param, the time between whole passes (default 1h)")

	f.StringVar(&s.server.URL, "pushpull", "", "copy from the Replicache push/pull server mounted at `URL`")
	f.StringVar(&s.server.Pull, in(&s.pushpullOnly, "pull"), "pull", "the pull endpoint's `PATH`, relative to --pushpull")
	f.StringVar(&s.server.Push, in(&s.pushpullOnly, "push"), "push", "the push endpoint's `PATH`")
	f.StringVar(&s.server.Poke, in(&s.pushpullOnly, "poke"), "poke", "the poke endpoint's `PATH`")
	f.StringVar(&s.server.SchemaVersion, in(&s.pushpullOnly, "schema-version"), "", "the schema `VERSION` that the server expects")
	f.StringArrayVar(&s.queries, in(&s.pushpullOnly, "query"), nil, "copy the named query `NAME[=ARGS]`; ARGS is JSON if it parses, else a string (repeatable)")

	f.StringArrayVar(&s.headers, "header", nil, "send `'NAME: VALUE'` to the source's host; never stored (repeatable)")
}

var (
	urlScheme   = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9+.-]+://`)
	headerField = regexp.MustCompile("^([-!#$%&'*+.^_`|~0-9A-Za-z]+):([^\\x00-\\x1f\\x7f]*)$")
)

// source returns the source that the flags describe, having checked all that it
// can before the cache file is created.
func (s *sourceFlags) source(cmd *cobra.Command) (src source.Source, err error) {
	switch p := s.poll; {
	case len(slices.DeleteFunc([]string{s.shape.URL, p.URL, s.server.URL}, func(u string) bool { return u == "" })) != 1:
		return nil, errors.New("give either --electric, --poll or --pushpull")
	case s.shape.URL != "":
		src, err = s.electric(cmd)
	case p.Every <= 0:
		return nil, errors.New("--every must be above zero")
	case s.server.URL != "":
		src, err = s.pushpull(cmd)
	case len(p.Key) == 0:
		return nil, errors.New("--poll needs --key FIELD")
	case urlScheme.MatchString(p.URL):
		src, err = p, refuse(cmd, "--poll", s.electricOnly, s.pushpullOnly)
	default:
		src, err = s.file(cmd)
	}
	if err != nil {
		return nil, err
	}
	_, err = src.Describe()
	return src, err
}

func (s *sourceFlags) electric(cmd *cobra.Command) (source.Source, error) {
	modes := map[string]source.Mode{"eager": source.Eager, "progressive": source.Progressive, "on-demand": source.OnDemand}
	shape := s.shape
	if shape.Mode = modes[s.mode]; shape.Mode == "" {
		return nil, fmt.Errorf("--mode is eager, progressive or on-demand, not %q", s.mode)
	}
	if !cmd.Flags().Changed("table") {
		return nil, errors.New(`--electric needs --table; give "" for a proxy that chooses it`)
	}
	return shape, refuse(cmd, "--electric", s.pollOnly, s.urlOnly, s.pushpullOnly, []string{"every"})
}

func (s *sourceFlags) pushpull(cmd *cobra.Command) (source.Source, error) {
	server := s.server
	server.Every = s.poll.Every
	for _, text := range s.queries {
		name, args, hasArgs := strings.Cut(text, "=")
		q := pushpull.Query{Name: name}
		if hasArgs {
			q.Args = args
			if json.Valid([]byte(args)) {
				q.Args = json.RawMessage(args)
			}
		}
		server.Queries = append(server.Queries, q)
	}
	return server, refuse(cmd, "--pushpull", s.electricOnly, s.pollOnly, s.urlOnly)
}

func (s *sourceFlags) file(cmd *cobra.Command) (source.Source, error) {
	if err := refuse(cmd, "a file", s.electricOnly, s.urlOnly, s.pushpullOnly, []string{"header"}); err != nil {
		return nil, err
	}
	p := s.poll
	file, err := os.Stat(p.URL)
	if err != nil && strings.ContainsAny(p.URL, "?@") { // it may hold a secret, so it is not quoted
		return nil, failed(errors.New("--poll names no file; a URL starts with http:// or https://"))
	}
	if err == nil && file.Mode().IsRegular() {
		err = checkReadable(p.URL)
	}
	return poll.File{Path: p.URL, Key: p.Key, Every: p.Every, Array: p.Array, AllowEmpty: p.AllowEmpty}, failed(err)
}

func checkReadable(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return file.Close()
}

// refuse fails if a flag was given that the source would ignore.
func refuse(cmd *cobra.Command, with string, groups ...[]string) error {
	for _, names := range groups {
		for _, name := range names {
			if cmd.Flags().Changed(name) {
				return fmt.Errorf("--%s does not go with %s", name, with)
			}
		}
	}
	return nil
}

func (s *sourceFlags) credentials() (cache.Option, error) {
	header := http.Header{}
	for i, text := range s.headers {
		field := headerField.FindStringSubmatch(text)
		if field == nil { // it may hold a secret, so it is not quoted
			return nil, fmt.Errorf("--header number %d is not 'NAME: VALUE' on one line", i+1)
		}
		header.Add(field[1], strings.TrimSpace(field[2]))
	}
	return cache.Credentials(func(context.Context) (source.Credentials, error) {
		return source.Credentials{Header: header}, nil
	}), nil
}
