package history

import (
	"fmt"
	"slices"
	"strings"
)

// A listRead is a result as a read-only transaction.
type listRead struct {
	who   string
	lists Rows
}

// appendOnly returns the keys that no transaction deletes. Only they have one order of versions.
func (h History) appendOnly() map[string]bool {
	keys := map[string]bool{}
	for _, txn := range h.Txns {
		for _, key := range txn.Append {
			keys[key] = true
		}
	}
	for _, txn := range h.Txns {
		for _, key := range txn.Delete {
			delete(keys, key)
		}
	}
	return keys
}

// listReads returns each distinct result once. A missing key is an empty list, unless some
// policy hides it from that user.
func (h History) listReads() (reads []listRead) {
	keys, seen := h.appendOnly(), map[string]bool{}
	add := func(who string, rows Rows, hidden string) {
		lists := Rows{}
		for key := range keys {
			if list, shown := rows[key]; shown || !onShelf(key, hidden) {
				lists[key] = list
			}
		}
		if text := fmt.Sprint(lists); !seen[text] {
			seen[text], reads = true, append(reads, listRead{who, lists})
		}
	}
	for _, r := range h.Authority.Reads {
		add(fmt.Sprintf("the direct read at %d", r.Got), r.Rows, "")
	}
	for _, session := range h.Sessions {
		var hidden string
		for _, p := range h.Authority.Policies {
			hidden += p.Hidden[session.User]
		}
		for i, v := range session.Views {
			add(fmt.Sprintf("result %d of %s", i+1, session.Name), v.Rows, hidden)
		}
	}
	return reads
}

// noCycle: the dependencies that the lists alone imply have no cycle. It does not use the journal, so it
// would catch a wrong journal too.
func noCycle(m *model) error {
	reads := m.listReads()
	order, err := m.versionOrder(reads)
	if err != nil {
		return err
	}
	g := graph{}
	writer := func(id int) string { return fmt.Sprint("transaction ", id) }
	for key, list := range sorted(order) {
		for i := 1; i < len(list); i++ {
			g.add(writer(list[i-1]), "ww "+key, writer(list[i]))
		}
	}
	for _, r := range reads {
		for key, list := range sorted(r.lists) {
			if len(list) > 0 {
				g.add(writer(list[len(list)-1]), "wr "+key, r.who)
			}
			if len(list) < len(order[key]) {
				g.add(r.who, "rw "+key, writer(order[key][len(list)]))
			}
		}
	}
	if cycle := g.cycle(); cycle != "" {
		return fmt.Errorf("there is the cycle %s", cycle)
	}
	return nil
}

// versionOrder returns each key's longest list, of which every other must be a prefix.
func (h History) versionOrder(reads []listRead) (Rows, error) {
	order := Rows{}
	for _, r := range reads {
		for key, list := range sorted(r.lists) {
			if n := min(len(list), len(order[key])); !slices.Equal(list[:n], order[key][:n]) {
				return nil, fmt.Errorf("%s has %s as %v, and another read as %v", r.who, key, list, order[key])
			}
			if len(list) > len(order[key]) {
				order[key] = list
			}
		}
	}
	for key, list := range sorted(order) {
		for _, id := range list {
			if txn := h.Txns[id]; txn.Refuse || txn.Failed || !slices.Contains(txn.Append, key) {
				return nil, fmt.Errorf("%s was read as %v, though no transaction %d appended to it", key, list, id)
			}
		}
	}
	return order, nil
}

// A graph has the edges that leave each node.
type graph map[string][]edge

type edge struct{ label, to string }

func (g graph) add(from, label, to string) { g[from] = append(g[from], edge{label, to}) }

// cycle describes one of the graph's cycles, or returns "".
func (g graph) cycle() string {
	var path []string // nodes and labels in turn
	depth, cleared := map[string]int{}, map[string]bool{}
	var visit func(node string) string
	visit = func(node string) string {
		if cleared[node] {
			return ""
		}
		if start, onPath := depth[node]; onPath {
			return strings.Join(append(path[start:], node), " ")
		}
		depth[node] = len(path)
		for _, e := range g[node] {
			path = append(path[:depth[node]], node, "-("+e.label+")->")
			if found := visit(e.to); found != "" {
				return found
			}
		}
		cleared[node] = true
		return ""
	}
	for node := range sorted(g) {
		if found := visit(node); found != "" {
			return found
		}
	}
	return ""
}
