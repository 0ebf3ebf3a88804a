package main

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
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
	case ms < 1:
		return fmt.Sprintf("%.3f ms", ms)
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

// tables prints a table for each group that was run.
func (r report) tables(out io.Writer, s settings) error {
	var tables []string
	add := func(rows int, fill func(io.Writer)) {
		if rows == 0 {
			return
		}
		var text strings.Builder
		t := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		fill(t)
		_ = t.Flush() // a builder takes any write
		tables = append(tables, text.String())
	}
	add(len(s.only), func(t io.Writer) { r.workloadTable(t, s.only) })
	add(len(s.loads), func(t io.Writer) { r.loadTable(t, s.loads) })
	add(len(s.scopes), func(t io.Writer) { r.scopeTable(t, s.scopes, dataset(s.rows).manyScopes()) })
	_, err := io.WriteString(out, strings.Join(tables, "\n"))
	return err
}

// loadTable prints each load's figures, with its time over that of the bulk load.
func (r report) loadTable(t io.Writer, loads []load) {
	floor := r[nameBulk][floorLoad]
	fmt.Fprintln(t, "\ttime\tover bulk\tCPU\tpeak memory\tfile\twritten over file\tlongest lock")
	row := func(title string, m measurement) {
		fmt.Fprintf(t, "%s\t%s\t%.2f×\t%s\t%s\t%s\t%.1f×\t%.0f ms\n", title, duration(m.WallMS), m.WallMS/floor.WallMS, duration(m.CPUMS),
			megabytes(float64(m.PeakRSS)), megabytes(float64(m.FileBytes)), float64(m.WrittenBytes)/float64(m.FileBytes), m.LockMS)
	}
	row("plain bulk load", floor)
	for _, l := range loads {
		row(l.name+" "+l.title, r[nameCached][l.name])
	}
	if theirs, ran := r[namePowerSync][powerSyncLoad]; ran {
		row("PowerSync's own client", theirs)
		fmt.Fprintf(t, "%s is %.2f× as fast as PowerSync's own client.\n", powerSyncLoad, theirs.WallMS/r[nameCached][powerSyncLoad].WallMS)
	}
}

func (r report) scopeTable(t io.Writer, steps []scopeStep, scopes int) {
	fmt.Fprintf(t, "\t%d scopes\t%d scopes\tgrowth\tof CPU\n", fewScopes, scopes)
	for _, step := range steps {
		few, many := r[nameFew][step.name], r[nameMany][step.name]
		fmt.Fprintf(t, "%s %s\t%s\t%s\t%.2f×\t%.2f×\n", step.name, step.title, duration(few.WallMS), duration(many.WallMS), many.WallMS/few.WallMS, many.CPUMS/few.CPUMS)
	}
}

// workloadTable prints each figure, and two ratios: claimcache to bare SQLite, and the best peer to claimcache.
func (r report) workloadTable(t io.Writer, only []workload) {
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
