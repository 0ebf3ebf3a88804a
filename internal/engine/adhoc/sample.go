package adhoc

import "cmp"

// A sample has the numbers in the rows that a careful run has read. While they are few, only they are spread, so
// that a lookup need not scan its table. Any further number then counts as a clash.
type sample struct {
	numbers map[sampled]bool
	spreads int
	inUse   bool // the last spread was of these alone
}

type sampled struct{ text, source string }

func (s sample) suffices() bool { return len(s.numbers) < 8192 && s.spreads < 6 }

// sampling returns a function that adds the numbers of a record to the sample, and passes the record on to fn.
func (ls *longs) sampling(columns []column, fn func(record) error) func(record) error {
	return func(r record) error {
		for slot := keyColumn + 1; slot < len(columns) && (ls.sample.inUse || ls.sample.suffices()); slot++ {
			if !isNumber(r[slot]) {
				continue
			}
			number := sampled{string(r[slot]), columns[slot].source}
			if ls.sample.inUse && !ls.sample.numbers[number] {
				ls.failure = cmp.Or(ls.failure, errClash)
			}
			if ls.sample.suffices() {
				ls.sample.numbers[number] = true
			}
		}
		return fn(r)
	}
}
