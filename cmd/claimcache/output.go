package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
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

func size(n int64) string { return humanize.Bytes(uint64(max(n, 0))) }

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
	text, err := marshal(value)
	if err != nil {
		return err
	}
	return o.line(text)
}

func marshal(value any) (json.RawMessage, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
}
