package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"iter"
	"os"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// note prints a message on stderr.
func note(format string, args ...any) {
	lines := strings.Split(fmt.Sprintf(format, args...), "\n")
	for i, line := range lines {
		lines[i] = printable(strings.ReplaceAll(line, "\t", "  "))
	}
	fmt.Fprintln(os.Stderr, "claimcache:", strings.Join(lines, "\n"))
}

// printable writes each character that a terminal might act on as a JSON escape, so
// compact JSON keeps its meaning.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

func count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}

func size(bytes int64) string { return humanize.Bytes(uint64(max(bytes, 0))) }

// An output writes JSON Lines to stdout: byte for byte, except on a terminal.
type output struct {
	*bufio.Writer
	terminal bool
}

func newOutput() output {
	return output{bufio.NewWriterSize(os.Stdout, 64<<10), isTerminal(os.Stdout)}
}

func (o output) line(value json.RawMessage) error {
	if o.terminal {
		value = []byte(printable(string(value)))
	}
	_, _ = o.Write(value) // the next write returns the error too
	return o.WriteByte('\n')
}

func (o output) encode(value any) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return o.line([]byte(strings.TrimSuffix(text.String(), "\n")))
}

func printRows(rows iter.Seq2[json.RawMessage, error]) error {
	out := newOutput()
	for row, err := range rows {
		if err == nil {
			err = out.line(row)
		}
		if err != nil {
			_ = out.Flush() // so that the output ends with a whole line
			return err
		}
	}
	return out.Flush()
}
