package spec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// The types in this file are the records of tla/Lines.tla. They are read from JSON
// and printed as TLA+.

// A call names an action of the spec.
type call struct {
	Action   string
	Run, Key int
}

// A state is what can be seen of the engine.
type state struct {
	Head    int
	Gens    []genState
	Claims  []claimState
	Handles []handleState
}

// A line is a step with the parts of the state that it changed.
type line struct {
	call
	Outcome string
	state
}

type genState struct {
	ID                           int
	Stored                       bool
	Rows, Settled                keySet
	Evidence                     string
	Version, Term, Leader, Lease int
	Asked, Served                int64
}

type claimState struct {
	Run       int
	Slot      string
	Gen, Left int
	Demands   keySet
}

type handleState struct {
	Run, Gen          int
	Dead              bool
	Term, Seen, Inbox int
	Read              keySet
}

// since keeps the head, and the parts of s that differ from before.
func (s state) since(before state) state {
	return state{s.Head, without(s.Gens, before.Gens), without(s.Claims, before.Claims), without(s.Handles, before.Handles)}
}

func without[T comparable](all, old []T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(v T) bool { return slices.Contains(old, v) })
}

func (c call) String() string {
	return fmt.Sprintf("action |-> %q, run |-> %d, key |-> %d", c.Action, c.Run, c.Key)
}

func (l line) String() string {
	return fmt.Sprintf("[%v, outcome |-> %q, head |-> %d,\n\tgens |-> %s,\n\tclaims |-> %s,\n\thandles |-> %s]",
		l.call, l.Outcome, l.Head, set(l.Gens), set(l.Claims), set(l.Handles))
}

func (g genState) String() string {
	return fmt.Sprintf("[id |-> %d, stored |-> %s, rows |-> %v, settled |-> %v, evidence |-> %q, version |-> %d, term |-> %d, leader |-> %d, lease |-> %d, asked |-> %d, served |-> %d]",
		g.ID, boolean(g.Stored), g.Rows, g.Settled, cmp.Or(g.Evidence, "unknown"), g.Version, g.Term, g.Leader, g.Lease, g.Asked, g.Served)
}

func (c claimState) String() string {
	return fmt.Sprintf("[run |-> %d, slot |-> %q, gen |-> %d, left |-> %d, demands |-> %v]", c.Run, c.Slot, c.Gen, c.Left, c.Demands)
}

func (h handleState) String() string {
	return fmt.Sprintf("[run |-> %d, gen |-> %d, dead |-> %s, term |-> %d, seen |-> %d, inbox |-> %d, read |-> %v]",
		h.Run, h.Gen, boolean(h.Dead), h.Term, h.Seen, h.Inbox, h.Read)
}

func boolean(b bool) string { return strings.ToUpper(fmt.Sprint(b)) }

// set sorts the members, so equal sets print alike.
func set[T any](members []T) string {
	return "{" + strings.Join(slices.Sorted(slices.Values(texts(members))), ", ") + "}"
}

func texts[T any](values []T) []string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = fmt.Sprint(v)
	}
	return texts
}

// A keySet has a bit for each key.
type keySet uint8

func setOf(keys ...int) (s keySet) {
	for _, key := range keys {
		s |= 1 << key
	}
	return s
}

func (s keySet) has(key int) bool { return s&setOf(key) != 0 }

func (s keySet) list() (list []int) {
	for key := 1; key < 8; key++ {
		if s.has(key) {
			list = append(list, key)
		}
	}
	return list
}

func (s keySet) String() string { return set(s.list()) }

func (s *keySet) UnmarshalJSON(text []byte) error {
	var list []int
	err := json.Unmarshal(text, &list)
	*s = setOf(list...)
	return err
}
