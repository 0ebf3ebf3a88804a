// Package recording reads the exchanges with a real Electric server that
// testdata/electric holds. It is for tests only.
package recording

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
)

// A Recording is one client's requests, and the rows that Postgres held after them.
type Recording struct {
	Table        string   `json:"table"`
	KeyColumns   []string `json:"key_columns"`
	Steps        []Step   `json:"steps"`
	ExpectedRows []string `json:"expected_rows"`
}

// A Step is one request and its response.
type Step struct {
	Request struct {
		Method string            `json:"method"`
		Query  map[string]string `json:"query"`
		Body   string            `json:"body"`
	} `json:"request"`
	Status  int               `json:"status"`
	Headers map[string]string `json:"headers"`
	Body    string            `json:"body"`
	SQL     string            `json:"sql"` // run ahead of the response
	Note    string            `json:"note"`
}

// Read returns a recording, from anywhere below the module's root.
func Read(tb testing.TB, name string) Recording {
	tb.Helper()
	path := filepath.Join("testdata", "electric", name+".json")
	text, err := os.ReadFile(path)
	for up := 0; err != nil && up < 4; up++ {
		path = filepath.Join("..", path)
		text, err = os.ReadFile(path)
	}
	var r Recording
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err != nil {
		tb.Fatal(err)
	}
	return r
}
