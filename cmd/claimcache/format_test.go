package main

import (
	"encoding/csv"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestTableIsAlignedAndHasEveryField(t *testing.T) {
	u := newUser(t)
	u.write("users.json", `{"id":1,"name":"日本語","n":1.50} {"id":2,"name":"a\u001b[2J\nb","n":null}
		{"id":3,"tags":["x"],"name":"e\u0301","long":"`+strings.Repeat("x", 61)+`"}`)
	u.run(0, "3 rows", syncFile+" --once")
	u.prints("rows a.db users --format table",
		`id  name               n     tags   long`,
		`1   日本語             1.50`,
		`2   a\u001b[2J\u000ab`,
		"3   e\u0301                        [\"x\"]  "+strings.Repeat("x", 59)+"…")
	u.prints("rows a.db users --format table --limit 0")
	if got := u.run(0, "", "sql a.db --format table", "SELECT count(*) AS total, 'x' AS y FROM users"); got != "total  y\n3      x\n" {
		t.Errorf("sql printed\n%s", got)
	}
}

func TestCSVKeepsFormulasAsText(t *testing.T) {
	u := newUser(t)
	cells := [][2]string{ // as JSON, and as a reader of the CSV gets it
		{`"=1+1"`, "'=1+1"}, {`"+1"`, "'+1"}, {`"-1"`, "'-1"}, {`"@SUM(A1)"`, "'@SUM(A1)"}, {`"\t1"`, "'\t1"}, {`"\r1"`, "'\r1"},
		{`" \n=1"`, "' \n=1"}, {`"＝1"`, "'＝1"}, {`"\ufeff=1"`, "'\ufeff=1"},
		{`-1.50`, "-1.50"}, {`12345678901234567890`, "12345678901234567890"}, {`"a=b"`, "a=b"}, {`"\",=1\n=2"`, "\",=1\n=2"},
		{`null`, ""}, {`true`, "true"}, {`{"a":"=1"}`, `{"a":"=1"}`},
	}
	var rows strings.Builder
	want := [][]string{{"id", "'=v"}}
	for id, cell := range cells {
		fmt.Fprintf(&rows, `{"id":%d,"=v":%s}`, id, cell[0])
		want = append(want, []string{fmt.Sprint(id), cell[1]})
	}
	u.write("users.json", rows.String())
	u.run(0, "", syncFile+" --once")
	got, err := csv.NewReader(strings.NewReader(u.run(0, "", "rows a.db users --order id --format csv"))).ReadAll()
	if err != nil || !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got %q, %v\nwant %q", got, err, want)
	}
	if got := u.run(0, "", "sql a.db --format csv", "SELECT NULL AS v UNION ALL SELECT '=1'"); got != "v\n\"\"\n'=1\n" {
		t.Errorf("sql printed %q", got)
	}
}
