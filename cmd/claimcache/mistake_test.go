package main

import (
	"testing"
)

func TestAMisspeltNameDoesNotPassInSilence(t *testing.T) {
	u := filled(t)
	u.run(0, "", "sync a.db users --poll users.json --key id --once --scope ann")
	u.run(1, `no collection "usres"; it has ["users"]`, "rows a.db usres")
	u.run(1, `it has []; the scopes with collections are ["" "ann"]`, "rows a.db users --scope anne")
	u.run(1, `the scopes with collections are ["" "ann"]`, "drop a.db users --scope anne")
	u.run(0, `had no collection; the scopes with collections are ["" "ann"]`, "purge a.db --scope anne")
	u.run(1, `no table "typo"`, "rows a.db users --table typo --partial")
	u.run(0, `no stored row has a value in the field "nome"`, "rows a.db users --eq nome=Ann")
	u.run(0, `no stored row has a value in the field "nome"`, "rows a.db users --order nome")
	u.run(2, `unknown command "stauts"`, "help stauts")
	u.run(2, `unknown command "lst"`, "help outbox lst")
	u.says("help outbox list", "claimcache outbox list app.db")

	if said, err := u.command("rows a.db users --eq id=99 --order id").CombinedOutput(); err != nil || len(said) > 0 {
		t.Errorf("a query that is spelt rightly gave %v and %q", err, said)
	}
}

func TestStatusTellsCopiesOfOneCollectionApart(t *testing.T) {
	u := filled(t)
	u.write("other.json", `[{"id":1}]`)
	u.run(0, "", "sync a.db users --poll other.json --key id --once")
	u.run(0, "", "sync a.db teams --poll other.json --key id --once")
	for _, line := range []string{"\nteams    ", "\nusers #1    2 ", "\nusers #2    1 "} {
		u.says("status a.db", line)
	}
}

func TestScopesAndModesAreCompleted(t *testing.T) {
	u := filled(t)
	u.run(0, "", "sync a.db users --poll users.json --key id --once --scope ann")
	u.prints("__complete purge a.db --scope a", "ann", ":4")
	u.prints("__complete purge --scope a", ":4")
	u.prints("__complete sync a.db users --mode e", "eager", "progressive", "on-demand", ":4")
}
