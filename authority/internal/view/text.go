package view

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/authority/internal/store"
)

// The text of a view has a line for each query, condition and note. It is part of the stored format.
// A line is a query as JSON, or begins with one of these marks.
const (
	boundedMark   = ">" // a selection as JSON
	conditionMark = "?" // a query as JSON, whose filter is the condition on its table
	noteMark      = "#" // any text of the protocol's, which selects no rows
	partMark      = "@" // the hash of a part, which the store keeps, and which has more lines
)

const (
	// longLine is the length past which a line becomes a part of its own.
	longLine = 1024
	// shards is how many parts [View.Split] makes, so that a change of one query stores few others again.
	shards = 32
)

// ErrLost says that the text of a view is no longer whole.
var ErrLost = errors.New("part of the view is no longer stored")

// setLine gives s a line, or one that stands for it.
func (s *Selection) setLine(line string) { s.line, s.part = shorten(line) }

func shorten(line string) (short string, part []byte) {
	if len(line) <= longLine {
		return line, nil
	}
	part = []byte(line + "\n")
	return partName(part), part
}

// Note adds one line of any text to that of v.
func (v *View) Note(note string) {
	line, part := shorten(noteMark + note)
	v.notes[line] = note
	if part != nil {
		v.parts[line] = part
	}
}

// Notes returns the notes of v, in order.
func (v *View) Notes() []string { return slices.Sorted(maps.Values(v.notes)) }

func (v *View) keepPart(s *Selection) {
	if s.part != nil {
		v.parts[s.line] = s.part
	}
}

func partName(part []byte) string {
	sum := sha256.Sum256(part)
	return partMark + hex.EncodeToString(sum[:16])
}

func (v *View) lines() []string { return v.linesWith(slices.Collect(maps.Keys(v.notes))) }

// linesWith returns those of the queries and conditions, and some others, in order.
func (v *View) linesWith(others []string) []string {
	lines := slices.AppendSeq(others, maps.Keys(v.selections))
	for _, condition := range v.conditions {
		lines = append(lines, condition.line)
	}
	slices.Sort(lines)
	return lines
}

// Text returns the same bytes for views that are the same, and the parts that they refer to.
func (v *View) Text() (text []byte, parts store.Parts) {
	for _, line := range v.lines() {
		text = append(append(text, line...), '\n')
	}
	return text, v.parts
}

// Digest returns a short stand-in for the queries and conditions of v.
func (v *View) Digest() [16]byte {
	sum := sha256.Sum256([]byte(strings.Join(v.linesWith(nil), "\n")))
	return [16]byte(sum[:])
}

// Split is [View.Text] with all the lines in parts, so that the text is short however many they are.
func (v *View) Split() (text []byte, parts store.Parts) {
	var sharded [shards][]byte
	for _, line := range v.lines() {
		i := sha256.Sum256([]byte(line))[0] % shards
		sharded[i] = append(append(sharded[i], line...), '\n')
	}
	parts = maps.Clone(v.parts)
	for _, part := range sharded {
		if part != nil {
			name := partName(part)
			parts[name], text = part, append(append(text, name...), '\n')
		}
	}
	return text, parts
}

// Parse is the inverse of [View.Text] and [View.Split], and also returns the names of the parts that
// text refers to. It neither loads nor decodes what is in a view that is at hand.
func Parse(text []byte, atHand *View, load func(ids []string) (store.Parts, error)) (v *View, parts []string, err error) {
	v = New()
	known := maps.Clone(atHand.selections)
	conditions := map[string]*Selection{}
	for _, condition := range atHand.conditions {
		conditions[condition.line] = condition
	}
	for texts := [][]byte{text}; len(texts) > 0; {
		var missing []string
		for line := range strings.Lines(string(slices.Concat(texts...))) {
			line = strings.TrimSuffix(line, "\n")
			isPart := strings.HasPrefix(line, partMark)
			if isPart {
				parts = append(parts, line)
			}
			switch {
			case known[line] != nil:
				v.selections[line] = known[line]
			case conditions[line] != nil:
				v.conditions[conditions[line].Query.Table] = conditions[line]
			case atHand.notes[line] != "":
				v.Note(atHand.notes[line])
			case isPart:
				missing = append(missing, line)
			case v.decode(line) != nil:
				return nil, nil, ErrLost
			}
		}
		loaded, err := load(missing)
		if err != nil {
			return nil, nil, err
		}
		if len(loaded) < len(missing) {
			return nil, nil, ErrLost
		}
		texts = slices.Collect(maps.Values(loaded))
	}
	return v, parts, nil
}

func (v *View) decode(line string) error {
	if note, ok := strings.CutPrefix(line, noteMark); ok {
		v.Note(note)
		return nil
	}
	s := new(Selection)
	s.setLine(line)
	v.keepPart(s)
	if text, ok := strings.CutPrefix(line, conditionMark); ok {
		err := json.Unmarshal([]byte(text), &s.Query)
		v.conditions[s.Query.Table] = s
		return err
	}
	v.selections[s.line] = s
	if text, ok := strings.CutPrefix(line, boundedMark); ok {
		return json.Unmarshal([]byte(text), s)
	}
	return json.Unmarshal([]byte(line), &s.Query)
}
