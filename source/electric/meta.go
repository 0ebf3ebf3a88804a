package electric

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric/internal/wire"
)

// A rowMeta is what is stored beside a row.
//
// A where clause with subqueries is an OR of branches, each an AND of conditions.
// A tag is one branch: a value for each condition's position, joined by slashes,
// and empty for a condition outside the branch.
type rowMeta struct {
	Tags   []string `json:"t,omitempty"`
	Active []bool   `json:"a,omitempty"` // the truth of each condition; older servers send none
	// Snapshot names the subset snapshot that the row came from. Keeping it here
	// spares the token a list of that subset's keys.
	Snapshot mark `json:"s,omitzero"`
	// InProgress completes that snapshot, so that the token may forget it. Format 1 lacks it.
	InProgress []wire.Number `json:"x,omitempty"`
}

// A mark tells snapshots apart: see [wire.Snapshot.Covers].
type mark [2]uint64

func markOf(s wire.Snapshot) mark { return mark{uint64(s.Max), uint64(len(s.InProgress))} }

func parseMeta(text []byte) (meta rowMeta, err error) {
	if len(text) > 0 && json.Unmarshal(text, &meta) != nil {
		err = fmt.Errorf("%w: a row's metadata is not what this Electric adapter wrote", source.ErrIncompatible)
	}
	return meta, err
}

func (r *rowMeta) encode() []byte {
	text, _ := json.Marshal(r) // plain values always marshal
	return text
}

func holder(pos int, value string) string { return strconv.Itoa(pos) + ":" + value }

// holders names each pattern that picks the row. It is never nil, so that a patch
// replaces the stored ones.
func (r *rowMeta) holders() []string {
	holders := []string{}
	for _, tag := range r.Tags {
		for pos, value := range strings.Split(tag, "/") {
			if value != "" {
				holders = append(holders, holder(pos, value))
			}
		}
	}
	slices.Sort(holders)
	return slices.Compact(holders)
}

func (r *rowMeta) retag(m *wire.Message) {
	r.Tags = slices.DeleteFunc(r.Tags, func(tag string) bool { return slices.Contains(m.RemovedTags, tag) })
	r.Tags = append(r.Tags, m.Tags...)
	slices.Sort(r.Tags)
	r.Tags = slices.Compact(r.Tags)
	if m.Active != nil {
		r.Active = m.Active
	}
}

// move sets the condition that pattern names. Without conditions, a move-out takes
// away the tags that it picks.
func (r *rowMeta) move(pattern wire.Pattern, in bool) {
	if pattern.Pos < len(r.Active) {
		r.Active[pattern.Pos] = in
	} else if !in {
		r.Tags = slices.DeleteFunc(r.Tags, func(tag string) bool {
			values := strings.Split(tag, "/")
			return pattern.Pos < len(values) && values[pattern.Pos] == pattern.Value
		})
	}
}

// included reports whether some branch is all true.
func (r *rowMeta) included() bool {
	return slices.ContainsFunc(r.Tags, func(tag string) bool {
		for pos, value := range strings.Split(tag, "/") {
			if value != "" && pos < len(r.Active) && !r.Active[pos] {
				return false
			}
		}
		return true
	})
}
