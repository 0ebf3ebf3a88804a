package history

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/oracle/campaign"
)

// The states of the good history. Its user r loses the shelf s before transaction 4.
func first() Rows  { return Rows{"p1": {1}, "p2": {1}, "s1": {1}} }
func second() Rows { return Rows{"p1": {1, 2}, "p2": {1, 2}, "s1": {1}, "d1": {2}} }
func final() Rows  { return Rows{"p1": {1, 2}, "p2": {1, 2}, "s1": {1}, "m": {4}} }
func shown() Rows  { return Rows{"p1": {1, 2}, "p2": {1, 2}, "m": {4}} }

// good has what a careless checker would reject: a reader that lags behind another client
// and keeps revoked rows meanwhile, a lost reply and its replay, a refusal, and a mutation
// that went with an evicted copy.
func good() History {
	last := Read{Asked: 72, Got: 73, Rows: final(), Journal: []int{1, 2, 4}, Last: map[string]int64{"c": 2}}
	return History{
		Txns: map[int]Txn{
			1: {Append: []string{"p1", "p2", "s1"}, Earliest: 3, Stored: 4},
			2: {Copy: "a", Append: []string{"p1", "p2", "d1"}, Earliest: 20, Stored: 21},
			3: {Copy: "a", Append: []string{"p1"}, Refuse: true, Earliest: 22, Stored: 23},
			4: {Append: []string{"m"}, Delete: []string{"d1"}, Earliest: 70, Stored: 71},
			5: {Copy: "b", Append: []string{"p2"}, Earliest: 24, Stored: 25},
		},
		Evicted: []string{"b"},
		Authority: Authority{
			Policies: []Policy{{Set: 1, InForce: 2}, {Set: 60, InForce: 61, Hidden: map[string]string{"r": "s"}}},
			Pushes:   []Push{{Group: "c", Client: "c", Txns: map[int64]int{1: 2}}, {Group: "c", Client: "c", Txns: map[int64]int{1: 2, 2: 3}, Accepted: 30}},
			Pulls: []Pull{
				{Group: "c", User: "a", Asked: 5, Got: 6, Cookie: "1a", Clear: true, Puts: first()},
				{Group: "g", User: "r", Asked: 7, Got: 8, Cookie: "1r", Clear: true, Puts: first()},
				{Group: "c", User: "a", Asked: 40, Got: 41, From: "1a", Cookie: "2a", Last: map[string]int64{"c": 2}, Puts: Rows{"p1": {1, 2}, "p2": {1, 2}, "d1": {2}}},
				{Group: "c", User: "a", Asked: 74, Got: 75, From: "2a", Cookie: "3a", Puts: Rows{"m": {4}}, Deletes: []string{"d1"}},
				{Group: "g", User: "r", Asked: 76, Got: 77, From: "1r", Cookie: "3r", Puts: shown(), Deletes: []string{"s1"}},
			},
			Reads: []Read{
				{Asked: 10, Got: 11, Rows: first(), Journal: []int{1}},
				{Asked: 50, Got: 51, Rows: second(), Journal: []int{1, 2}, Last: map[string]int64{"c": 2}},
				last,
			},
		},
		Sessions: []Session{
			{Name: "writer", User: "a", Copy: "a", Views: []View{
				{Asked: 31, Got: 32, Rows: first(), Cookie: "1a", Outbox: map[int]string{2: "accepted", 3: "accepted"}},
				{Asked: 42, Got: 43, Rows: second(), Cookie: "2a", Outbox: map[int]string{3: "refused"}, Confirmed: 2},
				{Asked: 78, Got: 79, Rows: final(), Cookie: "3a"},
			}},
			{Name: "reader", User: "r", Copy: "r", Views: []View{{Asked: 1, Got: 65, Rows: first()}, {Asked: 1, Got: 80, Rows: shown()}}},
			{Name: "new", User: "r", Copy: "n", Views: []View{{Asked: 81, Got: 82, Rows: shown()}}},
		},
		Markers: []Marker{{Txn: 4, Read: last, Results: []Result{
			{Session: "writer", User: "a", Rows: final()},
			{Session: "reader", User: "r", Rows: shown()},
			{Session: "new", User: "r", New: true, Rows: shown()},
		}}},
		Traces: []Trace{{Query: "the longest list", Answers: map[string]string{"model": "p1", "reader": "p1"}}},
		Faults: []Fault{{Name: "drop", Set: 26, Struck: 27}, {Name: "cut", Set: 28, Withdrawn: 69}},
	}
}

func (h *History) writer(i int) *View { return &h.Sessions[0].Views[i] }
func (h *History) reader(i int) *View { return &h.Sessions[1].Views[i] }

func (h *History) edit(id int, change func(*Txn)) {
	txn := h.Txns[id]
	change(&txn)
	h.Txns[id] = txn
}

func tear(h *History) { h.reader(0).Rows["p1"] = []int{1, 2} }

// bad lists for each law the edits of the good history that break it, by a part of the message.
func bad() map[string]map[string]func(*History) {
	return map[string]map[string]func(*History){
		"ExactlyOnce": {
			"took effect twice":             func(h *History) { h.Authority.Reads[1].Journal = []int{1, 2, 2} },
			"though it was refused":         func(h *History) { h.Authority.Reads[1].Journal = []int{1, 2, 3} },
			"though it was never stored":    func(h *History) { h.edit(2, func(t *Txn) { t.Failed = true }) },
			"but the journal makes":         func(h *History) { h.Authority.Reads[1].Rows["p1"] = []int{1, 2, 3} },
			"last mutation ID is 0":         func(h *History) { h.Authority.Reads[1].Last = nil },
			"last mutation ID is 1":         func(h *History) { h.Authority.Reads[0].Last = map[string]int64{"c": 1} },
			"confirms mutation 0":           func(h *History) { h.Authority.Pulls[2].Last = nil },
			"confirms mutation 1":           func(h *History) { h.Authority.Pulls[0].Last = map[string]int64{"c": 1} },
			"has never pushed for":          func(h *History) { h.Authority.Pulls[1].Last = map[string]int64{"c": 1} },
			"for both transaction 5 and 2":  func(h *History) { h.Authority.Pushes[0].Txns[1] = 5 },
			"transaction 2 was pushed both": func(h *History) { h.Authority.Pushes[0].Client = "other" },
		},
		"Durability": {
			"which later became":      func(h *History) { h.Authority.Reads[1].Journal = []int{1, 5} },
			"was accepted at 9":       func(h *History) { h.Authority.Pushes[0].Accepted = 9 },
			"which committed at 4":    func(h *History) { h.Authority.Reads[0].Journal = nil },
			"had shown":               func(h *History) { h.Authority.Reads[1].Journal = []int{1} },
			"the outbox emptied":      func(h *History) { h.Evicted = nil },
			"did not know the client": func(h *History) { h.Authority.Pushes[0].Forgotten = true },
			"did not know the cookie": func(h *History) { h.Authority.Pulls[4].Forgotten = true },
			"before 6 was pruned":     func(h *History) { h.Authority.Pulls[4].Clear, h.Authority.Pruned = true, 6 },
		},
		"Permissions": {
			"to a pull of r is":     func(h *History) { h.Authority.Pulls[4].Deletes = nil },
			"result 2 of reader is": func(h *History) { h.reader(1).Rows = final() },
			"result 1 of reader is": func(h *History) { h.reader(0).Got = 55; delete(h.reader(0).Rows, "s1") },
			"s1:[9]":                func(h *History) { h.reader(1).Rows["s1"] = []int{9} },
		},
		"AtomicVisibility": {
			"p1:[1 2] p2:[1] ":      tear,
			"d1:[2] m:[4]":          func(h *History) { h.reader(1).Rows["d1"] = []int{2} },
			"result 2 of reader is": func(h *History) { h.reader(1).Got = 69 },
			"to a pull of a is":     func(h *History) { delete(h.Authority.Pulls[2].Puts, "p2") },
			"its cookie stands for": func(h *History) { h.writer(1).Cookie = "1a" },
			"never gave":            func(h *History) { h.writer(1).Cookie = "2z" },
		},
		"NoCycle": {
			"result 1 of reader -(rw p2)-> transaction 2 -(wr p1)-> result 1 of reader": tear,
			"and another read as":       func(h *History) { h.reader(0).Rows["p1"] = []int{2} },
			"no transaction 3 appended": func(h *History) { h.reader(1).Rows["p1"] = []int{1, 2, 3} },
			"transaction 1 -(ww p1)-> transaction 2 -(ww p2)-> transaction 1": func(h *History) {
				h.Sessions, h.Authority.Reads = nil, []Read{{Rows: Rows{"p1": {1, 2}, "p2": {2, 1}}}}
			},
		},
		"MonotonicSessions": {
			"older than result 2 of reader": func(h *History) {
				h.Sessions[1].Views = append(h.Sessions[1].Views, View{Asked: 1, Got: 90, Rows: first()})
			},
			"older than result 2 of writer": func(h *History) {
				h.Sessions = append(h.Sessions, Session{User: "a", Copy: "a", Views: []View{{Asked: 44, Got: 45, Rows: first()}}})
			},
			"older than the answer at 41":        func(h *History) { h.Authority.Pulls[4].Puts, h.Authority.Pulls[4].Deletes = nil, nil },
			"lower cookie than result 1":         func(h *History) { h.writer(1).Cookie = "0a" },
			"lower cookie than the answer at 8 ": func(h *History) { h.Authority.Pulls[4].Cookie = "0r" },
		},
		"ReadYourWrites": {
			"2 had been confirmed":  func(h *History) { h.writer(0).Confirmed = 2 },
			"3 had been confirmed":  func(h *History) { h.writer(2).Confirmed = 3 },
			"2 had left the outbox": func(h *History) { delete(h.writer(0).Outbox, 2) },
			"3 had left the outbox": func(h *History) { delete(h.writer(1).Outbox, 3) },
			"2 is refused":          func(h *History) { h.writer(0).Outbox[2] = "refused" },
			"3 is doubtful":         func(h *History) { h.writer(0).Outbox[3] = "doubtful" },
		},
		"Convergence": {
			"in vain for the reader": func(h *History) { h.Markers[0] = Marker{Stalled: "the reader"} },
			"reader has":             func(h *History) { h.Markers[0].Results[1].Rows = final() },
			"new has":                func(h *History) { delete(h.Markers[0].Results[2].Rows, "p2") },
			"a brand-new one":        func(h *History) { h.Markers[0].Results[2].New = false },
		},
		"SameAnswers": {
			"p2 for reader":  func(h *History) { h.Traces[0].Answers["reader"] = "p2" },
			"no two answers": func(h *History) { delete(h.Traces[0].Answers, "model") },
		},
	}
}

func TestEachChecker(t *testing.T) {
	t.Parallel()
	for _, c := range checkers() {
		t.Run(c.law, func(t *testing.T) {
			judge := func(h History) error {
				m, err := newModel(h)
				if err != nil {
					t.Fatal(err)
				}
				return c.check(m)
			}
			if err := judge(good()); err != nil {
				t.Errorf("it rejects the good history: %v", err)
			}
			if len(bad()[c.law]) == 0 {
				t.Error("it has no bad history")
			}
			for want, spoil := range bad()[c.law] {
				h := good()
				spoil(&h)
				if err := judge(h); err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("got %v, want a message with %q", err, want)
				}
			}
		})
	}
}

func TestCheckNamesEveryBrokenLaw(t *testing.T) {
	t.Parallel()
	h := good()
	if err := Check(h); err != nil {
		t.Fatal(err)
	}
	tear(&h)
	err := Check(h)
	if v, ok := errors.AsType[*campaign.Violation](err); !ok || v.Law != "AtomicVisibility" || !strings.Contains(err.Error(), "law NoCycle violated") {
		t.Fatalf("got %v, want AtomicVisibility and then NoCycle", err)
	}
}

func TestRunThatProvesNothingIsNoPass(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*History){
		"no fault struck":     func(h *History) { h.Faults = slices.Delete(h.Faults, 0, 1) },
		"every client writes": func(h *History) { h.Txns[6] = Txn{Copy: "r", Failed: true} },
		"no marker":           func(h *History) { h.Markers = nil },
		"a direct read":       func(h *History) { h.Authority.Reads = nil },
	} {
		h := good()
		spoil(&h)
		err := Check(h)
		if _, law := errors.AsType[*campaign.Violation](err); law || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q that names no law", err, want)
		}
	}
}
