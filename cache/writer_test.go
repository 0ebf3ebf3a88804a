package cache_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// tooMuch returns more changes than one commit keeps in memory.
func tooMuch(t *testing.T) []source.Change {
	if racetest.Short() {
		t.Skip("it writes 20 MB")
	}
	changes := padded(20, 1, "x")
	for i := range changes {
		changes[i].Meta = make([]byte, 1<<20)
	}
	return changes
}

func (r *rig) spilled() (spilled bool) {
	if err := r.Raw(r.Path).QueryRow(`SELECT spill != 0 FROM positions`).Scan(&spilled); err != nil {
		r.Error(err)
	}
	return spilled
}

func TestCheckpointedFirstLoadGoesOnAfterARestart(t *testing.T) {
	r := newRig(t)
	run, p := r.sync()
	pull := r.pull(p, "")
	pull.reply <- func(w source.Writer) (string, error) {
		return "", errors.Join(pull.write(w, keyed("a", "b")...), w.Checkpoint(r.Ctx, []byte("half")), pull.write(w, keyed("lost")...), errUnplugged)
	}
	s := r.reaches(run, cache.Offline)
	r.Same("ready, rows, staged", []any{s.Ready, s.Rows, s.Staged}, "[false 0 2]")

	r.Restart()
	run, p = r.sync()
	r.pull(p, "half").answer("all", append(keyed("c"), enginetest.Delete("a"))...)
	r.shows(run, "b c")
	r.pull(p, "all")
}

func TestStartingOverForgetsWhatWasStaged(t *testing.T) {
	r := newRig(t)
	r.store("todos", keyed("old"))
	run, p := r.sync()
	pull := r.pull(p, "loaded")
	pull.reply <- func(w source.Writer) (string, error) {
		return "1", errors.Join(
			pull.write(w, keyed("before")...), w.Reset(r.Ctx),
			pull.write(w, keyed("staged")...), w.Checkpoint(r.Ctx, []byte("half")), w.Reset(r.Ctx), pull.write(w, keyed("new")...))
	}
	r.pull(p, "1")
	r.shows(run, "new")
}

func TestAtomicCommitThatSpills(t *testing.T) {
	r, changes := newRig(t), tooMuch(t)
	held := source.Change{Key: "held", Value: []byte(`{"k":"held"}`), Holders: []string{"A"}}
	r.store("todos", append(keyed("a", "b"), held))
	run, p := r.sync()
	for _, outcome := range []error{errUnplugged, nil} {
		pull := r.pull(p, "loaded")
		pull.reply <- func(w source.Writer) (string, error) {
			err := pull.write(w, slices.Concat([]source.Change{enginetest.Delete("a")}, changes, []source.Change{patchOf("b", `{"n":1}`)})...)
			rows, _ := r.find(run)
			if got := fmt.Sprint(r.spilled(), rows, heldBy(pull, w, "A")); got != `true [{a} {b} {held}] [held]` {
				t.Errorf("before the commit: %s", got)
			}
			return "1", errors.Join(err, outcome)
		}
		if outcome != nil {
			r.reaches(run, cache.Offline)
			r.Same("a spill is left", r.spilled(), false)
			r.shows(run, "a b held")
			r.begin(run.WaitFresh)
		}
	}
	r.pull(p, "1")
	r.Same("rows", r.count(run, query.All()), len(changes)+2)
	r.Same("the patched row", r.row(run, "b"), `{"k":"b","n":1}`)
}

func TestReplaceWritesOnlyTheDifference(t *testing.T) {
	r := newRig(t)
	r.store("todos", keyed("same", "edited", "gone"))
	run, p := r.sync()
	next := r.notices(r.claim())
	listing := []source.Change{enginetest.Put("same", ` { "k" : "same" } `), enginetest.Put("edited", `{"k":"edit"}`), keyed("new")[0]}
	r.pull(p, "loaded").list("1", listing...)
	r.Same("the notice", next(), "2 commit map[:[edited gone new]]")
	r.pull(p, "1").list("2", listing...)
	r.pull(p, "2")
	s := r.status(run)
	r.Same("version, received, written", []int64{s.Version, s.Received, s.Written}, "[2 6 3]")
	r.shows(run, "edit new same")
}

func TestReplaceThatSpillsKeepsEqualRowsAndDeletesTheRest(t *testing.T) {
	r, changes := newRig(t), tooMuch(t)
	r.store("todos", keyed("early", "gone", "late"))
	run, p := r.sync()
	r.pull(p, "loaded").list("1", slices.Concat(keyed("early"), changes, keyed("late"))...)
	r.pull(p, "1")
	r.Same("rows", []int{r.count(run, query.All()), r.count(run, query.In("k", "early", "late"))}, []int{len(changes) + 2, 2})
}

func TestReplaceDeletesMoreRowsThanFitInMemory(t *testing.T) {
	tooMuch(t)
	r := newRig(t)
	rows := keyed("kept")
	for i := range 4200 {
		rows = append(rows, enginetest.Put(fmt.Sprintf("%04000d", i), `{}`))
	}
	r.store("todos", rows)
	run, p := r.sync()
	r.pull(p, "loaded").list("1", keyed("kept", "new")...)
	r.pull(p, "1")
	r.shows(run, "kept new")
}

func TestReplaceRefusesADuplicateKeyHoweverFarApart(t *testing.T) {
	step := func(*testing.T) []source.Change { return padded(3, 1<<20, "x") }
	for name, c := range map[string]struct {
		stored  []string
		between func(*testing.T) []source.Change
	}{
		"adjacent":        {[]string{"a"}, func(*testing.T) []source.Change { return nil }},
		"in a first load": {nil, step},
		"of a new row":    {[]string{"a"}, step},
		"of an equal row": {[]string{"a", "twice"}, step},
		"across a spill":  {[]string{"a", "twice"}, tooMuch},
	} {
		t.Run(name, func(t *testing.T) {
			r, token := newRig(t), ""
			if c.stored != nil {
				r.store("todos", keyed(c.stored...))
				token = "loaded"
			}
			run, p := r.sync()
			r.pull(p, token).list("1", slices.Concat(keyed("twice"), c.between(t), keyed("twice"))...)
			err := run.WaitSynced(r.Ctx)
			r.Is(err, source.ErrDuplicateKey, source.ErrPermanent)
			r.Same("the error names the row", strings.Contains(err.Error(), `"twice"`), true)
			s := sure(r.claim().ResumeWithRows(r.Ctx))(t)
			r.Same("token, rows", []any{string(s.Token), len(s.Rows)}, []any{token, len(c.stored)})
		})
	}
}

func heldBy(p *puppetPull, w source.Writer, holder string) (keys []string) {
	for row, err := range w.Held(p.ctx, holder) {
		if err != nil {
			return []string{err.Error()}
		}
		keys = append(keys, row.Key)
	}
	slices.Sort(keys)
	return keys
}

func lookedUp(p *puppetPull, w source.Writer, keys ...string) (values []string) {
	for _, key := range keys {
		switch row, found, err := w.Lookup(p.ctx, "", key); {
		case err != nil:
			return []string{err.Error()}
		case found:
			values = append(values, string(row.Value))
		}
	}
	return values
}

func tagged(key string, holders ...string) source.Change {
	return source.Change{Key: key, Value: []byte(`{"k":"` + key + `"}`), Holders: holders}
}

func TestWriterReadsWhatTheStepHasLeftSoFar(t *testing.T) {
	base := []source.Change{tagged("stored", "A"), tagged("patched", "A"), tagged("deleted", "A"), tagged("moved", "A")}
	edits := []source.Change{patchOf("patched", `{"n":1}`), enginetest.Delete("deleted"), tagged("moved", "B"), tagged("new", "A")}
	const want = `[new patched stored] [{"k":"stored"} {"k":"patched","n":1} {"k":"new"}]`
	for name, flushAfter := range map[string]int{"in a commit": -1, "before a flush": 0, "across a flush": 4, "after a flush": 8} {
		t.Run(name, func(t *testing.T) {
			r, token, changes := newRig(t), "", slices.Concat(base, edits)
			if flushAfter < 0 {
				r.store("todos", base)
				token, changes, flushAfter = "loaded", edits, 0
			}
			_, p := r.sync()
			pull := r.pull(p, token)
			var got string
			pull.reply <- func(w source.Writer) (string, error) {
				err := errors.Join(pull.write(w, changes[:flushAfter]...), w.Checkpoint(r.Ctx, []byte("c")), pull.write(w, changes[flushAfter:]...))
				got = fmt.Sprint(heldBy(pull, w, "A"), lookedUp(pull, w, "stored", "patched", "deleted", "new", "never"))
				return "1", err
			}
			r.pull(p, "1")
			r.Same("held, looked up", got, want)
		})
	}
}

func TestWriterReadsWhatAListingHasPut(t *testing.T) {
	r := newRig(t)
	r.store("todos", []source.Change{enginetest.Put("a", `{"old":1}`)})
	_, p := r.sync()
	pull := r.pull(p, "loaded")
	var values, held []string
	pull.reply <- func(w source.Writer) (string, error) {
		err := errors.Join(w.Replace(r.Ctx), pull.write(w, tagged("a")))
		values = lookedUp(pull, w, "a")
		err = errors.Join(err, pull.write(w, tagged("b", "A")))
		held = heldBy(pull, w, "A")
		return "1", err
	}
	r.pull(p, "1")
	r.Same("looked up, held", []any{values, held}, `[[{"k":"a"}] [b]]`)
}

func TestHeldYieldsEachRowOnceWhileItsLoopWritesAndFlushes(t *testing.T) {
	r := newRig(t)
	rows := padded(11, 500_000, "x")
	for i := range rows {
		rows[i].Holders = []string{"A"}
	}
	_, p := r.sync()
	pull := r.pull(p, "")
	var keys []string
	pull.reply <- func(w source.Writer) (string, error) {
		err := pull.write(w, rows...)
		for row, heldErr := range w.Held(r.Ctx, "A") {
			keys = append(keys, row.Key)
			err = errors.Join(err, heldErr, pull.write(w, source.Change{Key: row.Key, Value: row.Value, Holders: []string{"A", "B"}}))
		}
		return "1", err
	}
	r.pull(p, "1")
	slices.Sort(keys)
	r.Same("rows, distinct rows", []int{len(keys), len(slices.Compact(keys))}, "[11 11]")
}

func TestRowLeavesWithItsLastHolderAcrossRestarts(t *testing.T) {
	r := newRig(t)
	r.store("todos", []source.Change{tagged("a", "A", "B")})
	for _, c := range []struct{ holder, left string }{{"A", "a"}, {"B", ""}} {
		r.Restart()
		run, p := r.sync()
		pull := r.pull(p, "loaded")
		pull.reply <- func(w source.Writer) (_ string, err error) {
			for row, heldErr := range w.Held(r.Ctx, c.holder) {
				out := source.Change{Op: source.Patch, Key: row.Key, Holders: slices.DeleteFunc(row.Holders, func(h string) bool { return h == c.holder })}
				if len(out.Holders) == 0 {
					out.Op = source.Delete
				}
				err = errors.Join(err, heldErr, pull.write(w, out))
			}
			return "loaded", err
		}
		r.OK(run.WaitSynced(r.Ctx))
		r.shows(run, c.left)
	}
}

func TestPullWithNoTokenReplacesEveryRow(t *testing.T) {
	r := newRig(t)
	run, p := r.sync()
	r.pull(p, "").answer("", keyed("a", "b")...)
	r.pull(p, "").answer("", keyed("b", "c")...)
	next := r.pull(p, "")
	r.shows(run, "b c")

	version := r.status(run).Version
	next.list("", keyed("b", "c")...)
	next = r.pull(p, "")
	r.Same("the version after an equal listing", r.status(run).Version, version)
	next.answer("")
	r.pull(p, "")
	r.shows(run, "")
}

// With so little room, each change is still on its way to the file when the source looks its row up.
func TestWriterReadsABatchThatIsBeingStaged(t *testing.T) {
	for name, token := range map[string]string{"in a first load": "", "in a commit that spills": "loaded"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			if token != "" {
				r.store("todos", keyed("stored"))
			}
			_, p := r.sync(cache.CommitBytes(1))
			pull := r.pull(p, token)
			var got, want []string
			pull.reply <- func(w source.Writer) (_ string, err error) {
				for _, key := range strings.Fields("a b c d e f g h") {
					for _, c := range []source.Change{tagged(key), patchOf(key, `{"n":1}`), enginetest.Delete(key)} {
						err = errors.Join(err, pull.write(w, c))
						got = append(got, fmt.Sprint(lookedUp(pull, w, key)))
					}
					want = append(want, `[{"k":"`+key+`"}]`, `[{"k":"`+key+`","n":1}]`, `[]`)
				}
				return "1", err
			}
			r.pull(p, "1")
			r.Same("looked up", got, want)
		})
	}
}

func TestAResetForgetsAListingThatWasUnderWay(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.store("todos", keyed("a", "b"))
	run, p := r.sync()
	pull := r.pull(p, "loaded")
	pull.reply <- func(w source.Writer) (string, error) {
		return "1", errors.Join(w.Replace(pull.ctx), pull.write(w, keyed("a", "c")...), w.Reset(pull.ctx), pull.write(w, keyed("b", "d")...))
	}
	r.pull(p, "1")
	r.shows(run, "b d")
}
