package main

import (
	"database/sql"
	"path/filepath"
	"testing"
)

const syncPeople = "sync app.db people --poll people.json --key id --once"

func TestSQLWatchPrintsEachDifferentResult(t *testing.T) {
	u := newUser(t)
	u.write("people.json", `[{"id":1,"name":"Ann"}]`)
	u.run(0, "", syncPeople)
	lines, table := u.start("sql app.db --watch SELECT/**/name/**/FROM/**/people"), u.start("sql app.db --watch --format csv SELECT/**/max(id)n/**/FROM/**/people")
	lines.expect(`[{"name":"Ann"}]`)
	table.expect("n")
	table.expect("1")
	table.expect("")

	u.write("people.json", `[{"id":2,"name":"Bo"}]`)
	u.run(0, "", syncPeople)
	lines.expect(`[{"name":"Bo"}]`)
	table.expect("n")
	table.expect("2")
	lines.interrupt()
	table.interrupt()
	u.run(1, "no such table", "sql app.db --watch", "SELECT * FROM nobody")
}

func TestExportWritesAFileForOtherTools(t *testing.T) {
	u := newUser(t)
	u.write("people.json", `[{"id":1,"name":"Ann"}]`)
	u.run(0, "", syncPeople)
	u.run(1, "nothing has been synced", "export app.db out.db --scope bo")
	u.run(0, "exported", "export app.db out.db")
	u.run(1, "exists", "export app.db out.db")

	out, err := sql.Open("sqlite", filepath.Join(u.dir, "out.db"))
	u.must(err)
	defer out.Close()
	var name string
	u.must(out.QueryRow(`SELECT name FROM people WHERE id = 1`).Scan(&name))
	if name != "Ann" {
		t.Errorf("got %q", name)
	}
}
