package pushpull

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/query"
)

// A memo keeps what one step has worked out for the next. On demand each step is given nearly
// the same subsets and token as the last, and most of both is idle.
type memo struct {
	text  []byte // the last token
	token token
	texts [][]byte // of each of its demands

	subsets []query.Query
	digests []string
}

// parse is [parseToken].
func (m *memo) parse(text []byte) (token, error) {
	if m.text != nil && bytes.Equal(text, m.text) {
		return m.token.clone(), nil
	}
	return parseToken(text)
}

// encode is [token.encode].
func (m *memo) encode(t token) []byte {
	texts := reuse(m.token.Demands, m.texts, t.Demands, demand.equal, func(d demand) []byte {
		text, _ := json.Marshal(d) // all of it has been JSON
		return text
	})
	m.token, m.texts = t.clone(), texts
	t.Demands = nil
	m.text = t.encode()
	if len(texts) > 0 {
		m.text = slices.Concat(bytes.TrimSuffix(m.text, []byte("}")), []byte(`,"demands":[`), bytes.Join(texts, []byte(",")), []byte("]}"))
	}
	return m.text
}

func (d demand) equal(e demand) bool {
	return slices.Equal(d.Subsets, e.Subsets) && identical(d.Query, e.Query) && d.Again == e.Again && d.TakesNoWindow == e.TakesNoWindow
}

// digestsOf returns the [digest] of each subset.
func (m *memo) digestsOf(subsets []query.Query) []string {
	// Slices that are shared compare at once, however long they are.
	same := func(a, b query.Query) bool { return reflect.DeepEqual(a, b) }
	m.digests = reuse(m.subsets, m.digests, subsets, same, fetch.SubsetDigest)
	m.subsets = slices.Clone(subsets)
	return m.digests
}

// reuse returns work's result for each of inputs, given those for an earlier list. It looks for an
// input only a little past the last that it found, so it is quick even if the lists are unlike.
func reuse[In, Out any](earlier []In, results []Out, inputs []In, same func(a, b In) bool, work func(In) Out) []Out {
	const reach = 16
	next := make([]Out, len(inputs))
	for n, input := range inputs {
		i := slices.IndexFunc(earlier[:min(reach, len(earlier))], func(old In) bool { return same(old, input) })
		if i < 0 {
			next[n] = work(input)
			continue
		}
		next[n], earlier, results = results[i], earlier[i+1:], results[i+1:]
	}
	return next
}
