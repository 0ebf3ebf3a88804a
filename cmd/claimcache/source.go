package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/poll"
	"github.com/claimcache/claimcache/source/postgres"
	"github.com/claimcache/claimcache/source/powersync"
	"github.com/claimcache/claimcache/source/pushpull"
	"github.com/claimcache/claimcache/source/rxdb"
	"github.com/claimcache/claimcache/source/trailbase"
)

// A kind is one sort of source. The flag of its name says where that source is.
type kind struct {
	name, usage  string
	needs, takes string // the names of other flags, with spaces between them
	build        func(s *sourceFlags, cmd *cobra.Command, at string) (source.Source, error)
}

// pagingFlags are those that a poll of a file has no use for.
const pagingFlags = "body next cursor-param page-param offset-param more total since-param since-field deleted-field whole-every look-back"

func kinds() []kind {
	return []kind{
		{"postgres", "copy from the PostgreSQL database at `URL`, by logical replication", "table", "columns eq mode temporary-slot", (*sourceFlags).postgres},
		{"electric", "copy from the Electric server at `BASE_URL`", "table", "where param columns mode", (*sourceFlags).electric},
		{"poll", "copy the JSON or JSON Lines at `URL_OR_FILE`", "key", "every array allow-empty error-field " + pagingFlags, (*sourceFlags).polled},
		{"pushpull", "copy from the Replicache push/pull server mounted at `URL`", "", "every pull push poke schema-version query", (*sourceFlags).pushpull},
		{"trailbase", "copy from the TrailBase server at `BASE_URL`", "api", "key mode every page-size relist json-columns public", (*sourceFlags).trailbase},
		{"rxdb", "copy from the RxDB replication endpoint at `URL`", "", "key page-size", (*sourceFlags).rxdb},
		{"powersync", "copy from the PowerSync service at `URL`", "", "stream skip-defaults parameters", (*sourceFlags).powersync},
		{"zero", "copy from the zero-cache at `URL`", "query", "key user", (*sourceFlags).zero},
	}
}

func (k kind) flags() []string { return strings.Fields(k.needs + " " + k.takes) }

// sourceFlags are the flags of sync that describe the source.
type sourceFlags struct {
	tables   tableNames
	mode     string
	key      []string
	every    time.Duration
	pageSize int

	database   postgres.Database
	eq         []string
	shape      electric.Shape
	poll       poll.URL
	server     pushpull.Server
	queries    []string
	records    trailbase.Records
	service    powersync.Service
	streams    []string
	parameters string
	user       string
}

func (s *sourceFlags) addTo(cmd *cobra.Command) {
	f := cmd.Flags()
	for _, k := range kinds() {
		f.String(k.name, "", k.usage)
	}
	f.Var(&s.tables, "table", "the Postgres `TABLE` (with --postgres repeatable); give \"\" for an Electric proxy that chooses it")
	f.StringVar(&s.mode, "mode", "eager", "`MODE`: eager, progressive, or on-demand for only what watchers ask for")
	f.StringArrayVar(&s.key, "key", nil, "the `FIELD` that identifies a row (with --poll repeatable, for a key of several; with --zero TABLE=COLUMNS for each table; otherwise \"id\" by default)")
	f.DurationVar(&s.every, "every", 30*time.Second, "the pause between passes, or between pulls when the server signals no change")
	f.IntVar(&s.pageSize, "page-size", 0, "ask for `N` rows at a time (default: the source's own)")

	f.StringArrayVar(&s.eq, "eq", nil, "only rows where `COLUMN=VALUE`; VALUE is JSON if it parses, else a string (repeatable)")
	f.BoolVar(&s.database.TemporarySlot, "temporary-slot", false, "keep no replication slot between runs, and compare every row at each start")

	f.StringVar(&s.shape.Where, "where", "", "only rows that fit this `SQL` condition")
	f.StringArrayVar(&s.shape.Params, "param", nil, "the `VALUE` of $1 in --where, then of $2, and so on (repeatable)")
	f.StringSliceVar(&s.shape.Columns, "columns", nil, "only these `COLUMNS`, with commas between them")

	f.StringVar(&s.poll.Array, "array", "", "the `FIELD` that holds the rows, if the JSON is one object; FIELD.* or * if they are an object's members")
	f.BoolVar(&s.poll.AllowEmpty, "allow-empty", false, "take empty input, or a missing --array, as no rows")
	f.StringVar(&s.poll.ErrorField, "error-field", "", "the `FIELD` that reports a failure, or FIELD!=VALUE, or - for none (default: the usual names)")
	f.StringVar(&s.poll.Body, "body", "", "POST this `JSON` object; a PARAMETER written as body:FIELD goes in it")
	f.StringVar(&s.poll.Pages.Next, "next", "", "the `FIELD`, header:NAME or last:FIELD with the next page's URL or cursor (default: the Link header)")
	f.StringVar(&s.poll.Pages.CursorParam, "cursor-param", "", "the `PARAMETER` that takes the cursor in --next")
	f.StringVar(&s.poll.Pages.NumberParam, "page-param", "", "the `PARAMETER` that takes a page number")
	f.StringVar(&s.poll.Pages.OffsetParam, "offset-param", "", "the `PARAMETER` that takes the number of rows to skip")
	f.StringVar(&s.poll.Pages.More, "more", "", "the `FIELD` or header:NAME that is false on the last page, or - for none (default: the usual names)")
	f.StringVar(&s.poll.Pages.Total, "total", "", "the `FIELD` or header:NAME with the number of rows, or - for none (default: the usual names)")
	f.StringVar(&s.poll.Incremental.Param, "since-param", "", "fetch only changes, with this `PARAMETER`")
	f.StringVar(&s.poll.Incremental.Field, "since-field", "", "the `FIELD` whose greatest value goes in --since-param")
	f.StringVar(&s.poll.Incremental.Deleted, "deleted-field", "", "the `FIELD` that marks a deleted row among the changes")
	f.DurationVar(&s.poll.Incremental.WholeEvery, "whole-every", 0, "with --since-param, the time between whole passes (default 1h)")
	f.DurationVar(&s.poll.Incremental.LookBack, "look-back", 0, "with --since-param, how late the server may show a change (default 1m)")

	f.StringVar(&s.server.Pull, "pull", "pull", "the pull endpoint's `PATH`, relative to the source's URL")
	f.StringVar(&s.server.Push, "push", "push", "the push endpoint's `PATH`")
	f.StringVar(&s.server.Poke, "poke", "poke", "the poke endpoint's `PATH`")
	f.StringVar(&s.server.SchemaVersion, "schema-version", "", "the schema `VERSION` that the server expects")
	f.StringArrayVar(&s.queries, "query", nil, "copy the named query `NAME[=ARGS]`; ARGS is JSON if it parses, else a string (repeatable)")

	f.StringVar(&s.records.API, "api", "", "the `NAME` of the record API")
	f.DurationVar(&s.records.Relist, "relist", 10*time.Minute, "the pause between listings while the server streams its changes")
	f.StringSliceVar(&s.records.JSONColumns, "json-columns", nil, "the `COLUMNS` that hold JSON strings, numbers or null, with commas between them")
	f.BoolVar(&s.records.Public, "public", false, "the records are the same for anyone, so the secret is only a gateway's")

	f.StringArrayVar(&s.streams, "stream", nil, "subscribe to the sync stream `NAME[=PARAMETERS]`; PARAMETERS is a JSON object (repeatable)")
	f.BoolVar(&s.service.SkipDefaults, "skip-defaults", false, "leave out the streams that the service gives every client")
	f.StringVar(&s.parameters, "parameters", "", "the connection's parameters, as a `JSON` object")

	f.StringVar(&s.user, "user", "", "the `ID` of the user whose token the secret is")
}

// usage says which flags go with which kind.
func (*sourceFlags) usage() string {
	dashed := func(names string) string { return strings.ReplaceAll(" "+names, " ", " --") }
	text := "SOURCE is one of these, with the flags that go with it:"
	for _, k := range kinds() {
		text += fmt.Sprintf("\n %s\n     %s", dashed(strings.TrimSpace(k.name+" "+k.needs)), dashed(k.takes))
	}
	return text
}

// source returns the source that the flags describe, having checked all that it
// can before the cache file is created.
func (s *sourceFlags) source(cmd *cobra.Command) (source.Source, error) {
	k, err := chosenKind(cmd)
	if err != nil {
		return nil, err
	}
	if s.every <= 0 {
		return nil, errors.New("--every must be above zero")
	}
	src, err := k.build(s, cmd, cmd.Flag(k.name).Value.String())
	if err != nil {
		return nil, err
	}
	_, err = src.Describe()
	return src, err
}

// chosenKind returns the one kind that was named, if it has the flags that it needs and no others'.
func chosenKind(cmd *cobra.Command) (kind, error) {
	var given []kind
	var names, flags []string
	for _, k := range kinds() {
		names, flags = append(names, "--"+k.name), append(flags, k.flags()...)
		if cmd.Flag(k.name).Value.String() != "" {
			given = append(given, k)
		}
	}
	if len(given) != 1 {
		return kind{}, fmt.Errorf("give either %s or %s", strings.Join(names[:len(names)-1], ", "), names[len(names)-1])
	}
	k := given[0]
	for name := range strings.FieldsSeq(k.needs) {
		if !cmd.Flags().Changed(name) {
			return kind{}, fmt.Errorf("--%s needs --%s", k.name, name)
		}
	}
	return k, refuse(cmd, "--"+k.name, slices.DeleteFunc(flags, func(name string) bool { return slices.Contains(k.flags(), name) }))
}

// refuse fails if a flag was given that the source would ignore.
func refuse(cmd *cobra.Command, with string, names []string) error {
	if i := slices.IndexFunc(names, cmd.Flags().Changed); i >= 0 {
		return fmt.Errorf("--%s does not go with %s", names[i], with)
	}
	return nil
}

func (s *sourceFlags) syncMode() (source.Mode, error) {
	mode, known := map[string]source.Mode{"eager": source.Eager, "progressive": source.Progressive, "on-demand": source.OnDemand}[s.mode]
	if !known {
		return "", fmt.Errorf("--mode is eager, progressive or on-demand, not %q", s.mode)
	}
	return mode, nil
}

func (s *sourceFlags) electric(_ *cobra.Command, at string) (_ source.Source, err error) {
	if len(s.tables) > 1 {
		return nil, errors.New("--electric takes one --table")
	}
	s.shape.URL, s.shape.Table = at, s.tables[0]
	s.shape.Mode, err = s.syncMode()
	return s.shape, err
}

func (s *sourceFlags) pushpull(_ *cobra.Command, at string) (source.Source, error) {
	s.server.URL, s.server.Every = at, s.every
	for _, text := range s.queries {
		name, args := namedValue(text)
		s.server.Queries = append(s.server.Queries, pushpull.Query{Name: name, Args: args})
	}
	return s.server, nil
}

func (s *sourceFlags) trailbase(_ *cobra.Command, at string) (_ source.Source, err error) {
	s.records.URL, s.records.Every, s.records.PageSize = at, s.every, s.pageSize
	s.records.Mode, err = s.syncMode()
	if err == nil {
		s.records.Key, err = s.oneKey()
	}
	return s.records, err
}

func (s *sourceFlags) rxdb(_ *cobra.Command, at string) (source.Source, error) {
	key, err := s.oneKey()
	return rxdb.Server{URL: at, Key: key, PageSize: s.pageSize}, err
}

func (s *sourceFlags) powersync(_ *cobra.Command, at string) (_ source.Source, err error) {
	s.service.URL = at
	for _, text := range s.streams {
		var stream powersync.Stream
		stream.Name, text, _ = strings.Cut(text, "=")
		stream.Parameters, err = object("--stream "+stream.Name, text)
		if err != nil {
			return nil, err
		}
		s.service.Streams = append(s.service.Streams, stream)
	}
	s.service.Parameters, err = object("--parameters", s.parameters)
	return s.service, err
}

// object reads a JSON object, if there is any text, and keeps its numbers exact.
func object(flag, text string) (fields map[string]any, err error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if text != "" && (!json.Valid([]byte(text)) || decoder.Decode(&fields) != nil) {
		return nil, fmt.Errorf(`%s takes a JSON object, such as '{"list":7}'`, flag)
	}
	return fields, nil
}

// oneKey returns the --key of a source whose keys are one field, or "" for its default.
func (s *sourceFlags) oneKey() (string, error) {
	if len(s.key) > 1 {
		return "", errors.New("this source takes one --key")
	}
	return cmp.Or(s.key...), nil
}

// namedValue reads NAME[=VALUE], where VALUE is JSON if it parses and otherwise a string.
func namedValue(text string) (name string, value any) {
	switch name, rest, found := strings.Cut(text, "="); {
	case !found:
		return name, nil
	case json.Valid([]byte(rest)):
		return name, json.RawMessage(rest)
	default:
		return name, rest
	}
}

var urlScheme = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9+.-]+://`)

func (s *sourceFlags) polled(cmd *cobra.Command, at string) (source.Source, error) {
	if urlScheme.MatchString(strings.TrimSpace(at)) {
		s.poll.URL, s.poll.Key, s.poll.Every = at, s.key, s.every
		return s.poll, nil
	}
	if err := refuse(cmd, "a file", strings.Fields(pagingFlags+" "+credentialFlags)); err != nil {
		return nil, err
	}
	file, err := os.Stat(at)
	if err != nil && strings.ContainsAny(at, "?@") { // it may hold a secret, so it is not quoted
		return nil, failed(errors.New("--poll names no file; a URL starts with http:// or https://"))
	}
	if err == nil && file.Mode().IsRegular() {
		err = checkReadable(at)
	}
	return poll.File{Path: at, Key: s.key, Every: s.every, Array: s.poll.Array, AllowEmpty: s.poll.AllowEmpty, ErrorField: s.poll.ErrorField}, failed(err)
}

func checkReadable(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return file.Close()
}
