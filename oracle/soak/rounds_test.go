package soak

import (
	"slices"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/oracle/campaign"
)

// The server's rows are a function of the round, which is one transaction. Each round changes
// row 0 and a different few of the rest. So a result names its round, and no longer fits it if a
// change is missing, late or from another copy.
const itemCount = 96

type item struct {
	ID    int    `json:"id"`
	Copy  int    `json:"copy"` // which fingerprint it is served to
	Round int    `json:"round"`
	Text  string `json:"text"`
}

// A row that comes and goes is never patched. A stale patch of an absent row would fail its
// whole commit, and so hide that the writer had been admitted.
func itemAt(copyNumber, id, round int) (row item, present bool) {
	period := 1 + id%23
	changes := round / period
	return item{id, copyNumber, changes * period, strings.Repeat("x", (id+changes)%7*60)}, id%4 != 3 || changes%2 == 0
}

func itemsAt(copyNumber, below, round int) (rows []item) {
	for id := range below {
		if row, present := itemAt(copyNumber, id, round); present {
			rows = append(rows, row)
		}
	}
	return rows
}

// judgeRows returns the round whose rows these are: all with an ID below a bound, of one of some
// copies, and no older than the round since.
func judgeRows(rows []item, copies []int, below, since int) (round int, err error) {
	if len(rows) == 0 {
		return 0, campaign.Violated("AtomicReset", "a result is empty")
	}
	first := rows[0]
	for _, row := range rows {
		if row.Copy != first.Copy || !slices.Contains(copies, row.Copy) {
			return 0, campaign.Violated("NoMixedCopies", "row %d is of copy %d, in a result that must be all of one of %v", row.ID, row.Copy, copies)
		}
	}
	want := itemsAt(first.Copy, below, first.Round)
	for i, row := range rows[:min(len(rows), len(want))] {
		if row != want[i] {
			return 0, campaign.Violated("AtomicCommit", "a result of round %d has row %d of round %d, where row %d of round %d belongs",
				first.Round, row.ID, row.Round, want[i].ID, want[i].Round)
		}
	}
	if len(rows) != len(want) {
		return 0, campaign.Violated("AtomicCommit", "a result of round %d has %d rows, not %d", first.Round, len(rows), len(want))
	}
	if first.Round < since {
		return 0, campaign.Violated("OnlyForward", "round %d was read after round %d", first.Round, since)
	}
	return first.Round, nil
}

func TestJudgeRows(t *testing.T) {
	at := func(copyNumber, round int) []item { return itemsAt(copyNumber, itemCount, round) }
	if round, err := judgeRows(at(1, 30), []int{0, 1}, itemCount, 30); round != 30 || err != nil {
		t.Errorf("a whole result: round %d, %v", round, err)
	}
	for name, c := range map[string]struct {
		rows []item
		law  string
	}{
		"empty":            {nil, "AtomicReset"},
		"cut short":        {at(1, 30)[:40], "AtomicCommit"},
		"no first row":     {at(1, 30)[1:], "AtomicCommit"},
		"a row too many":   {append(at(1, 30), item{ID: itemCount, Copy: 1}), "AtomicCommit"},
		"half a commit":    {slices.Concat(at(1, 31)[:1], at(1, 30)[1:]), "AtomicCommit"},
		"two copies":       {slices.Concat(at(0, 30)[:40], at(1, 30)[40:]), "NoMixedCopies"},
		"another's copy":   {at(2, 30), "NoMixedCopies"},
		"an earlier round": {at(1, 29), "OnlyForward"},
	} {
		if _, err := judgeRows(c.rows, []int{0, 1}, itemCount, 30); err == nil || !strings.HasPrefix(err.Error(), "law "+c.law) {
			t.Errorf("%s: got %v, want %s", name, err, c.law)
		}
	}
}
