package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/rivo/uniseg"
	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/base/spool"
)

const maxColumns = 2000

// A grid has a column for each top-level field of any row, in the order first seen.
type grid struct {
	cell    func(gjson.Result) string
	columns map[string]int
	header  []string
	widths  []int
}

// tabulate passes a header and then each row to write. The last row may bring a new column,
// so the rows wait in a spool.
func tabulate(rows iter.Seq2[json.RawMessage, error], cell func(gjson.Result) string, write func(cells []string, widths []int) error) error {
	var waiting spool.Spool
	defer waiting.Close()

	g := grid{cell: cell, columns: map[string]int{}}
	if err := g.measure(rows, &waiting); err != nil || len(g.header) == 0 {
		return err
	}
	spooled := bufio.NewReader(waiting.Reader())
	for cells := g.header; ; {
		if err := write(cells, g.widths); err != nil {
			return err
		}
		row, err := spooled.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		clear(cells)
		for name, value := range gjson.Parse(row).ForEach {
			cells[g.columns[name.Str]] = cell(value)
		}
	}
}

func (g *grid) measure(rows iter.Seq2[json.RawMessage, error], waiting io.Writer) error {
	for row, err := range rows {
		if err != nil {
			return err
		}
		for name, value := range gjson.ParseBytes(row).ForEach {
			i, known := g.columns[name.Str]
			if !known {
				i, g.columns[name.Str] = len(g.header), len(g.header)
				g.header, g.widths = append(g.header, g.cell(name)), append(g.widths, uniseg.StringWidth(g.cell(name)))
			}
			if text := g.cell(value); len(text) > g.widths[i] && g.widths[i] < widestCell {
				g.widths[i] = max(g.widths[i], uniseg.StringWidth(text))
			}
		}
		if len(g.header) > maxColumns {
			return fmt.Errorf("the rows have more fields than the limit of %d columns; use --format jsonl", maxColumns)
		}
		_, _ = waiting.Write(row) // the next write returns the error too
		if _, err := io.WriteString(waiting, "\n"); err != nil {
			return err
		}
	}
	return nil
}
