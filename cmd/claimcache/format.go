package main

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"iter"
	"slices"
	"strings"
	"unicode"

	"github.com/rivo/uniseg"
	"github.com/spf13/cobra"
	"github.com/tidwall/gjson"
	"golang.org/x/text/width"
)

// widestCell is where a table cuts a cell off, so that one long value does not pad every row.
const widestCell = 60

// A format is the value of --format.
type format string

func formats() []string { return []string{"jsonl", "table", "csv"} }

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "format" }

func (f *format) Set(text string) error {
	*f = format(text)
	if !slices.Contains(formats(), text) {
		return errors.New("it is jsonl, table or csv")
	}
	return nil
}

func (f *format) addTo(cmd *cobra.Command) {
	*f = "jsonl"
	cmd.Flags().Var(f, "format", "print in this `FORMAT`: jsonl, table or csv")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(formats(), cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

// print writes rows, which are JSON objects, to stdout.
func (f format) print(rows iter.Seq2[json.RawMessage, error]) error {
	out := newOutput()
	var err error
	switch f {
	case "table":
		err = printTable(out, rows)
	case "csv":
		err = printCSV(out, rows)
	default:
		err = printLines(out, rows)
	}
	if flushed := out.Flush(); err == nil { // after an error too, so that the output ends with a whole line
		return flushed
	}
	return err
}

func printLines(out output, rows iter.Seq2[json.RawMessage, error]) error {
	for row, err := range rows {
		if err == nil {
			err = out.line(row)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// plain is a string without its quotes, nothing for null, and any other value as JSON.
func plain(value gjson.Result) string {
	if value.Type == gjson.String || value.Type == gjson.Null {
		return value.Str
	}
	return value.Raw
}

func printCSV(out output, rows iter.Seq2[json.RawMessage, error]) error {
	w := csv.NewWriter(out.Writer)
	cell := func(value gjson.Result) string {
		if out.terminal {
			return printable(inert(value))
		}
		return inert(value)
	}
	return tabulate(rows, cell, func(cells []string, _ []int) error {
		// CSV readers skip a blank line, so a lone empty cell must be written another way.
		if len(cells) == 1 && cells[0] == "" {
			w.Flush()
			return out.line([]byte(`""`))
		}
		// The CSV writer uses the buffer of out, so it needs no flush of its own.
		return w.Write(cells)
	})
}

// inert puts an apostrophe before text that a spreadsheet would take for a formula.
func inert(value gjson.Result) string {
	text := plain(value)
	if value.Type != gjson.String {
		return text
	}
	for _, r := range text {
		if strings.ContainsAny(width.Fold.String(string(r)), "=+-@\t\r") {
			return "'" + text
		}
		// Some importers trim spaces and invisible characters, so only a visible one ends the search.
		if unicode.IsGraphic(r) && !unicode.IsSpace(r) {
			break
		}
	}
	return text
}

func printTable(out output, rows iter.Seq2[json.RawMessage, error]) error {
	return tabulate(rows, func(value gjson.Result) string { return clip(printable(plain(value))) }, func(cells []string, widths []int) error {
		return out.line([]byte(align(cells, widths)))
	})
}

func clip(text string) string {
	fits, used := 0, 0
	for clusters := uniseg.NewGraphemes(text); clusters.Next(); {
		if used += clusters.Width(); used > widestCell {
			return text[:fits] + "…"
		} else if used < widestCell {
			_, fits = clusters.Positions()
		}
	}
	return text
}

// align pads each cell to its column's width on a terminal.
func align(cells []string, widths []int) string {
	var line strings.Builder
	for i, cell := range cells {
		line.WriteString(cell + strings.Repeat(" ", max(0, widths[i]-uniseg.StringWidth(cell))+2))
	}
	return strings.TrimRight(line.String(), " ")
}
