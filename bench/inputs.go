package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

// The files that hold a data set as each source gets it. They are written beforehand, so that a
// server takes little of the machine.
const (
	linesFile  = "tasks.jsonl"
	bucketFile = "bucket.ndjson"
	patchFile  = "patch.json"
)

// chunkFile names a chunk of Electric's snapshot.
func chunkFile(n int) string { return "chunk-" + strconv.Itoa(n) + ".json" }

const (
	bucketBatch = 1000   // operations in a line of PowerSync's stream
	chunkRows   = 28_000 // in a chunk of Electric's snapshot, which makes about 10 MB
)

// writeInput syncs the file, so that the load does not compete with writing it out.
func writeInput(dir, name string, fill func(*bufio.Writer)) error {
	file, err := os.Create(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(file, 1<<20)
	fill(w)
	return errors.Join(w.Flush(), file.Sync(), file.Close())
}

// text returns the row as JSON. None of its strings needs an escape.
func (t task) text() string {
	return fmt.Sprintf(`{"id":"%s","project_id":%d,"title":"%s","status":"%s","priority":%d,"updated_at":%d,"body":"%s"}`,
		t.ID, t.ProjectID, t.Title, t.Status, t.Priority, t.UpdatedAt, t.Body)
}

// comma returns what comes before the element of an array that has this index.
func comma(index int) string {
	if index == 0 {
		return ""
	}
	return ","
}

func writeLines(dir string, d dataset, revision int) error {
	return writeInput(dir, linesFile, func(w *bufio.Writer) {
		for i := range int(d) {
			fmt.Fprintln(w, d.row(i, revision).text())
		}
	})
}

// writeBucket writes the data lines of one PowerSync bucket, in which each operation has the checksum 1.
func writeBucket(dir string, d dataset, revision int) error {
	return writeInput(dir, bucketFile, func(w *bufio.Writer) {
		after := 0
		for rows := range d.batches(revision, bucketBatch) {
			last := after + len(rows)
			fmt.Fprintf(w, `{"data":{"bucket":"all[]","after":"%d","next_after":"%d","has_more":%t,"data":[`, after, last, last < int(d))
			for i, t := range rows {
				fmt.Fprintf(w, `%s{"op_id":"%d","op":"PUT","object_type":"tasks","object_id":"%s","checksum":1,"subkey":"%[3]s","data":%q}`,
					comma(i), after+i+1, t.ID, t.text())
			}
			fmt.Fprintln(w, "]}}")
			after = last
		}
	})
}

func writeShape(dir string, d dataset, revision int) error {
	chunks := 0
	for rows := range d.batches(revision, chunkRows) {
		err := writeInput(dir, chunkFile(chunks), func(w *bufio.Writer) {
			fmt.Fprint(w, "[")
			for i, t := range rows {
				fmt.Fprintf(w, `%s{"key":"\"public\".\"tasks\"/\"%s\"","value":{"body":"%s","id":"%s","priority":"%d","project_id":"%d",`+
					`"status":"%s","title":"%s","updated_at":"%d"},"headers":{"relation":["public","tasks"],"operation":"insert"}}`,
					comma(i), t.ID, t.Body, t.ID, t.Priority, t.ProjectID, t.Status, t.Title, t.UpdatedAt)
			}
			fmt.Fprint(w, "]")
		})
		if err != nil {
			return err
		}
		chunks++
	}
	return nil
}

// writePatch writes the answer to a pull that has no cookie.
func writePatch(dir string, d dataset, revision int) error {
	return writeInput(dir, patchFile, func(w *bufio.Writer) {
		fmt.Fprintf(w, `{"cookie":%d,"lastMutationIDChanges":{},"patch":[{"op":"clear"}`, revision+1)
		for i := range int(d) {
			t := d.row(i, revision)
			fmt.Fprintf(w, `,{"op":"put","key":"tasks/%s","value":%s}`, t.ID, t.text())
		}
		fmt.Fprint(w, "]}")
	})
}
