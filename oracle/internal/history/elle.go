package history

import (
	"fmt"
	"slices"
	"strings"
)

// Elle returns h as a list-append history for Jepsen's Elle: EDN, one operation a line.
//
// Each transaction has a process of its own, and all are invoked before any completes. So
// the export implies no order but that of the lists, and is to be checked as serializable.
func Elle(h History) string {
	type operation struct{ invoked, outcome, completed string }
	var operations []operation
	keys := h.appendOnly()
	for id, txn := range sorted(h.Txns) {
		var appends []string
		for _, key := range txn.Append {
			if keys[key] {
				appends = append(appends, fmt.Sprintf("[:append %q %d]", key, id))
			}
		}
		if value := strings.Join(appends, " "); value != "" {
			operations = append(operations, operation{value, h.outcome(id), value})
		}
	}
	for _, r := range h.listReads() {
		var asked, got []string
		for key, list := range sorted(r.lists) {
			asked, got = append(asked, fmt.Sprintf("[:r %q nil]", key)), append(got, fmt.Sprintf("[:r %q %v]", key, list))
		}
		operations = append(operations, operation{strings.Join(asked, " "), "ok", strings.Join(got, " ")})
	}

	const line = "{:index %d, :type :%s, :process %d, :f :txn, :value [%s]}\n"
	var text strings.Builder
	for i, op := range operations {
		fmt.Fprintf(&text, line, i, "invoke", i, op.invoked)
	}
	for i, op := range operations {
		fmt.Fprintf(&text, line, len(operations)+i, op.outcome, i, op.completed)
	}
	return text.String()
}

func (h History) outcome(id int) string {
	switch txn := h.Txns[id]; {
	case txn.Refuse || txn.Failed:
		return "fail"
	case slices.ContainsFunc(h.Authority.Reads, func(r Read) bool { return slices.Contains(r.Journal, id) }):
		return "ok"
	}
	return "info"
}
