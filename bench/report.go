package main

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"slices"
	"text/tabwriter"
)

// A column is a contender, with the title that the report gives it.
type column struct{ name, label, color string }

func (r report) columns() []column {
	return slices.DeleteFunc([]column{
		{nameCached, "claimcache", "#0072b2"},
		{nameBare, "bare SQLite", "#999999"},
		{namePeerBest, "peer at its best", "#e69f00"},
		{namePeer, "peer in apps", "#d55e00"},
	}, func(c column) bool { return r[c.name] == nil })
}

func duration(ms float64) string {
	switch {
	case ms < 100:
		return fmt.Sprintf("%.1f ms", ms)
	case ms < 1000:
		return fmt.Sprintf("%.0f ms", ms)
	case ms < 100_000:
		return fmt.Sprintf("%.2f s", ms/1000)
	}
	return fmt.Sprintf("%.0f s", ms/1000)
}

func megabytes(bytes float64) string { return fmt.Sprintf("%.1f MB", bytes/1e6) }

// table prints each figure, and two ratios: claimcache to bare SQLite, and the best peer to claimcache.
func (r report) table(out io.Writer, only []workload) error {
	t := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, c := range r.columns() {
		fmt.Fprint(t, "\t", c.label)
	}
	fmt.Fprint(t, "\tover bare")
	if r[namePeerBest] != nil {
		fmt.Fprint(t, "\tbest peer over it")
	}
	row := func(title, workload string, figure func(measurement) float64, format func(float64) string) {
		of := func(contender string) float64 { return figure(r[contender][workload]) }
		fmt.Fprint(t, "\n", title)
		for _, c := range r.columns() {
			fmt.Fprint(t, "\t", format(of(c.name)))
		}
		fmt.Fprintf(t, "\t%.2f×", of(nameCached)/of(nameBare))
		if r[namePeerBest] != nil {
			fmt.Fprintf(t, "\t%.2f×", of(namePeerBest)/of(nameCached))
		}
	}
	for _, w := range only {
		row(w.name+" "+w.title, w.name, func(m measurement) float64 { return m.WallMS }, duration)
	}
	row("file after W1", "W1", func(m measurement) float64 { return float64(m.FileBytes) }, megabytes)
	hungriest := slices.MaxFunc(only, func(a, b workload) int { return int(r[nameCached][a.name].PeakRSS - r[nameCached][b.name].PeakRSS) })
	if r[nameCached][hungriest.name].PeakRSS > 0 {
		row("peak memory ("+hungriest.name+")", hungriest.name, func(m measurement) float64 { return float64(m.PeakRSS) }, megabytes)
	}
	fmt.Fprintln(t)
	return t.Flush()
}

// chart draws the times as an SVG of bars on a logarithmic scale, from 1 ms.
func (r report) chart(only []workload, rows int) []byte {
	const left, top, decade, bar, gap, width = 190, 64, 88, 13, 12, 800
	columns := r.columns()
	group := len(columns)*bar + gap
	bottom := top + len(only)*group
	var svg bytes.Buffer
	text := func(x, y int, anchor, words string) {
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="%s">%s</text>`+"\n", x, y, anchor, words)
	}
	box := func(x, y, w, h int, color string) {
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>`+"\n", x, y, w, h, color)
	}
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="11">`+"\n", width, bottom+28)
	box(0, 0, width, bottom+28, "#fff")
	text(left, 20, "start", fmt.Sprintf("Time for %d rows, on a logarithmic scale. Shorter is better.", rows))
	for i, c := range columns {
		box(left+i*140, 34, 10, 10, c.color)
		text(left+i*140+15, 43, "start", c.label)
	}
	for i, tick := range []string{"1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s", "1,000 s"} {
		box(left+i*decade, top-6, 1, bottom-top+6, "#e4e4e4")
		text(left+i*decade, bottom+16, "middle", tick)
	}
	for i, w := range only {
		text(left-8, top+i*group+(group-gap)/2+4, "end", w.name+" "+w.title)
		for j, c := range columns {
			ms, y := r[c.name][w.name].WallMS, top+i*group+j*bar
			length := int(decade * math.Log10(max(ms, 1)))
			box(left, y, length, bar-2, c.color)
			text(left+length+5, y+bar-3, "start", duration(ms))
		}
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
