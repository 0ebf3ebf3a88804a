package history

import (
	"fmt"
	"math"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/claimcache/claimcache/oracle/campaign"
)

// A Record is a key's revision and value. Every value written is distinct, and 0 stands for
// none: a tombstone or, at revision 0, a key that was never written.
type Record struct {
	Revision int64
	Value    int
}

// A Call is a raw read of one key, or a conditional write.
type Call struct {
	Key        string
	Asked, Got Stamp // Got is 0 if the outcome is unknown

	Write bool
	Base  int64
	Value int // 0 deletes

	Written bool
	Now     Record // as the answer gave it
}

// CheckCalls has Porcupine look for an order of calls that keeps to their stamps and to the
// rules of conditional writes. If there is none it returns a [campaign.Violation] of the law
// Linearizable. Running out of time is an error too.
func CheckCalls(calls []Call, timeout time.Duration) error {
	byKey := map[string][]porcupine.Operation{}
	for _, c := range calls {
		op := porcupine.Operation{Input: c, Call: int64(c.Asked), Return: int64(c.Got)}
		if c.Got == 0 {
			op.Return = math.MaxInt64 // after everything, it is as if it had never happened
		}
		byKey[c.Key] = append(byKey[c.Key], op)
	}
	rules := porcupine.Model{
		Init: func() any { return register{} },
		Step: func(state, call, _ any) (bool, any) { return state.(register).step(call.(Call)) },
	}
	for key, operations := range sorted(byKey) {
		switch porcupine.CheckOperationsTimeout(rules, operations, timeout) {
		case porcupine.Illegal:
			return campaign.Violated("Linearizable", "no order explains the %d calls on the key %q", len(operations), key)
		case porcupine.Unknown:
			return fmt.Errorf("the %d calls on the key %q were not judged within %v, which is no pass", len(operations), key, timeout)
		}
	}
	return nil
}

// A register is one key. After a write whose answer was lost, its revision is only known to
// be above the one given.
type register struct {
	Record
	above bool
}

func (r register) couldHave(revision int64) bool {
	if r.above {
		return revision > r.Revision
	}
	return revision == r.Revision
}

func (r register) step(c Call) (legal bool, next register) {
	applies := c.Write && r.couldHave(c.Base) && (c.Value != 0 || r.Value != 0)
	switch {
	case c.Got == 0 && applies:
		return true, register{Record{c.Base, c.Value}, true}
	case c.Got == 0:
		return true, r
	case c.Written:
		return applies && c.Now.Revision > c.Base && c.Now.Value == c.Value, register{Record: c.Now}
	}
	missed := applies && c.Now.Revision == c.Base
	return !missed && r.couldHave(c.Now.Revision) && c.Now.Value == r.Value, register{Record: c.Now}
}
