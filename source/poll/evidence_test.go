package poll_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/poll"
)

// slideOnce deletes the first row just before the second page is next asked for.
func slideOnce(l *list) {
	l.before = func(_ http.ResponseWriter, offset int) bool {
		if offset > 0 {
			l.change(l.alive()[0].ID, true)
			l.before = nil
		}
		return false
	}
}

func (r *rig) has(id int) bool {
	return slices.ContainsFunc(r.copied(), func(e entry) bool { return e.ID == id })
}

func TestDeletionTakesASecondLook(t *testing.T) {
	r, l := newRig(t), &list{size: 2}
	s := r.stepper(r.serve(l, 5))
	s.pass()
	r.expectLog(l, "0 2 4")
	l.change(2, true)
	s.pass()
	r.expectLog(l, "0 2 0 2")
	r.expectCopy(l)
	s.pass()
	r.expectLog(l, "0 2")
}

func TestRowThatSlidesSurvivesAResync(t *testing.T) {
	r, l := newRig(t), &list{size: 2}
	src := r.serve(l, 5)
	run := r.start(src)
	r.must(run.WaitSynced(t.Context()))
	slideOnce(l)
	r.must(run.Resync(t.Context()))
	if !r.has(3) {
		t.Errorf("HonestPass: row 3 left the copy: %v", r.copied())
	}
}

func TestWaitFreshFindsANewRowThatSlides(t *testing.T) {
	r, l := newRig(t), &list{size: 2}
	run := r.start(r.serve(l, 2))
	r.must(run.WaitSynced(t.Context()))
	l.insert()
	l.insert()
	slideOnce(l)
	if r.must(run.WaitFresh(t.Context())); !r.has(3) {
		t.Errorf("HonestPass: row 3 was there all along, and the copy has %v", r.copied())
	}
}

func TestRowThatSlidesSurvivesASpill(t *testing.T) {
	r, l := newRig(t), &list{size: 2}
	s := r.stepper(r.serve(l, 8))
	s.pass()
	for i := range 4 { // the changes outgrow the engine's memory
		l.entries[4+i].Text = strings.Repeat("x", 3_300_000)
	}
	slideOnce(l)
	s.pass()
	l.change(1, false) // it was read before it went, so this pass has kept it
	l.entries[0].At = 1
	r.expectCopy(l)
}

func TestRowThatSlidesInEveryLookStays(t *testing.T) {
	r, l := newRig(t), &list{size: 2, descending: true}
	s := r.stepper(r.serve(l, 4))
	s.pass()
	l.before = func(_ http.ResponseWriter, offset int) bool {
		switch offset {
		case 0:
			l.insert()
		case 2:
			l.change(l.entries[len(l.entries)-1].ID, true)
		}
		return false
	}
	for range 8 {
		s.pass()
		if !r.has(3) {
			t.Fatalf("HonestPass: row 3 left the copy: %v", r.copied())
		}
	}
	l.before = nil
	s.pass()
	r.expectCopy(l)
}

func TestRowLeavesAListThatNeverStandsStill(t *testing.T) {
	for name, c := range map[string]struct {
		move   func(l *list)
		passes int
	}{
		"edits":     {func(l *list) { l.change(5, false) }, 1},
		"inserts":   {(*list).insert, 3},
		"deletions": {func(l *list) { l.change(l.entries[len(l.entries)-1].ID, true); l.insert() }, 7},
	} {
		t.Run(name, func(t *testing.T) {
			r, l := newRig(t), &list{size: 3}
			s := r.stepper(r.serve(l, 6))
			s.pass()
			l.change(2, true)
			l.before = func(_ http.ResponseWriter, offset int) bool {
				if offset == 0 {
					c.move(l)
				}
				return false
			}
			passes := 0
			for ; r.has(2) && passes < 10; passes++ {
				s.pass()
				s.clock.Add(10 * time.Minute)
			}
			if passes != c.passes {
				t.Errorf("the row was there for %d passes, want %d", passes, c.passes)
			}
		})
	}
}

func TestKeyMayRepeatOnlyAcrossPages(t *testing.T) {
	const renamed = `{"id":2,"name":"Rob"}`
	r := newRig(t)
	a := r.api(map[string]reply{"": ok(array(ann, bob), "Link", "<?2>; rel=next"), "2": ok(array(renamed, cy))})
	r.passes(a.URL, 6, ann+renamed+cy) // a first load counts the writes of both its looks
	r.passes(a.URL, 0, ann+renamed+cy)
	a.set("2", ok(array(cy, bob, cy)))
	_ = r.fails(a.URL, source.ErrDuplicateKey, `"3"`)
	a.set("", ok(array(ann, ann), "Link", "<?2>; rel=next"))
	_ = r.fails(a.URL, source.ErrDuplicateKey, `"1"`)
}

func TestEnvelopeThatReportsAFailure(t *testing.T) {
	r := newRig(t)
	a := r.api(map[string]reply{"": envelope(`"success":true,"error":null,"errors":[],"error_message":""`, ann, bob)})
	a.Array = "data"
	r.passes(a.URL, 2, ann+bob)
	for _, rest := range []string{`"ok":false`, `"success":"false"`, `"error":{"code":7}`, `"errors":["x"]`, `"errorMessage":"x"`, `"incomplete_results":true`} {
		for _, rows := range [][]string{nil, {cy}} {
			a.set("", envelope(rest, rows...))
			_ = r.fails(a.URL, source.ErrMalformed, "reports a failure: "+strings.Replace(rest, ":", " is ", 1))
		}
	}
	a.ErrorField = "-"
	r.passes(a.URL, 3, cy)

	a.ErrorField = "meta.fault"
	a.set("", envelope(`"meta":{"fault":"busy"}`))
	_ = r.fails(a.URL, source.ErrMalformed, "busy")
	a.ErrorField = "status!=OK"
	a.set("", envelope(`"status":"DENIED"`))
	_ = r.fails(a.URL, source.ErrMalformed, "DENIED")
	a.set("", envelope(`"status":"OK","errors":3`, ann))
	r.passes(a.URL, 2, ann)
}

func TestAMisspeltErrorFieldHidesNoFailure(t *testing.T) {
	r := newRig(t)
	a := r.api(map[string]reply{"": envelope(`"error":null`, ann, bob)})
	a.Array = "data"
	r.passes(a.URL, 2, ann+bob)
	for setting, rest := range map[string]string{
		"eror": `"error":"busy"`, "failure": `"errors":["busy"]`, "meta.falut": `"meta":{"fault":"busy"}`, "whatWentWrong": `"what_went_wrong":"busy"`,
	} {
		a.ErrorField = setting
		a.set("", envelope(rest, ann))
		_ = r.fails(a.URL, source.ErrMalformed, "busy")
	}
	a.ErrorField = "fault"
	a.set("", reply{body: `{"fault":null,"errors":3,"data":[` + ann})
	_ = r.fails(a.URL, source.ErrMalformed, "")
	a.set("", envelope(`"fault":null,"errors":3`, ann))
	r.passes(a.URL, 1, ann)
}

func TestAMisspeltDeletedFieldStoresNoTombstone(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct{ setting, marker string }{
		{"delted_at", `"deleted_at":5`}, {"deleted", `"is_deleted":true`}, {"meta.gnoe", `"meta":{"gone":true}`},
	} {
		a := r.api(map[string]reply{"": ok(array(`{"id":1,"at":1,` + c.marker + `}`))})
		a.Incremental = poll.Incremental{Param: "since", Field: "at", Deleted: c.setting}
		_ = r.fails(a.URL, source.ErrMalformed, "--deleted-field")
	}
	const alive = `{"id":1,"at":1,"deleted":2,"gnoe":null}`
	a := r.api(map[string]reply{"": ok(array(alive))})
	a.Incremental = poll.Incremental{Param: "since", Field: "at", Deleted: "gone"}
	r.passes(a.URL, 1, alive)
}

func TestA404AfterAFullPageEndsAListButDeletesNoRowSoon(t *testing.T) {
	for param, pages := range map[poll.Pages][3]string{{NumberParam: "p"}: {"p=1", "p=2", "p=3"}, {OffsetParam: "o"}: {"o=0", "o=1", "o=2"}} {
		r := newRig(t)
		a := r.api(map[string]reply{pages[0]: ok(array(ann)), pages[2]: ok(array(cy))})
		a.Pages = param
		_ = r.fails(a.URL, nil, "404") // a later page shows that it is not the end
		a.set(pages[1], ok(array(bob)))
		r.passes(a.URL, 3, ann+bob+cy)

		a.set(pages[2], reply{status: http.StatusNotFound})
		s := r.stepper(a.URL)
		for range 2 {
			if err := s.pull(); err == nil || !strings.Contains(err.Error(), "--total") || r.rows() != ann+bob+cy {
				t.Errorf("a page that was not found left %s, and gave %v", r.rows(), err)
			}
			s.clock.Add(30 * time.Minute)
		}
		if r.must(s.pull()); r.rows() != ann+bob {
			t.Errorf("after an hour it has %s", r.rows())
		}
		r.must(s.run.Close())
	}
}

func TestOnePageIsNotTheWholeSet(t *testing.T) {
	misspelt := poll.Pages{Next: "nxt", CursorParam: "c"}
	r := newRig(t)
	a := r.api(map[string]reply{"": envelope(`"next":null`, ann)})
	a.Array = "data"
	r.passes(a.URL, 1, ann)
	for want, c := range map[string]struct {
		pages poll.Pages
		reply reply
	}{
		`"has_more" says that there are more rows`:  {reply: envelope(`"has_more":true`, ann)},
		`"pageInfo.hasNextPage" says`:               {reply: envelope(`"pageInfo":{"hasNextPage":true}`, ann)},
		`"last" says`:                               {reply: envelope(`"last":false`, ann)},
		`(--next) to "nextPageToken", and`:          {reply: envelope(`"nextPageToken":"a"`, ann)},
		`(--next) to "_links.next" (or`:             {reply: envelope(`"_links":{"next":{"href":"/2"}}`, ann)},
		`(--next) to "link"`:                        {reply: envelope(`"link":[{"relation":"next","url":"/2"}]`, ann)},
		`(--next) to "offset"`:                      {reply: envelope(`"offset":"itr1/rec2"`, ann)},
		`(--next) to "header:X-Next-Page"`:          {reply: ok(`{"data":[]}`, "X-Next-Page", "2")},
		`(--next) to "header:Link"`:                 {misspelt, ok(`{"data":[`+ann+`]}`, "Link", "<?2>; rel=next")},
		`in "nxt"; set Pages.Next (--next) to "met`: {misspelt, envelope(`"meta":{"next_cursor":"a"}`, ann)},
		`"meta.total" says that there are 9 rows`:   {reply: envelope(`"meta":{"total":9}`, ann)},
		`"total_pages" says that there are 2 pages`: {reply: envelope(`"total_pages":2`, ann)},
		`"header:Content-Range" says`:               {reply: ok(`{"data":[`+ann+`]}`, "Content-Range", "0-0/7", "ETag", `"1"`)},
	} {
		a.Pages = c.pages
		a.set("", c.reply)
		_ = r.fails(a.URL, source.ErrMalformed, want)
	}
	for i, c := range []struct {
		pages poll.Pages
		rest  string
	}{
		{poll.Pages{}, `"has_more":false,"next_cursor":"a","total":9`},
		{poll.Pages{}, `"next":null,"next_page":0,"offset":0,"more":"about us","total":1,"owner":{"total":9}`},
		{poll.Pages{Total: "-"}, `"total":4999`},
		{poll.Pages{More: "-"}, `"has_more":true,"next":"/2"`},
	} {
		row := fmt.Sprintf(`{"id":1,"n":%d}`, i)
		a.Pages = c.pages
		a.set("", envelope(c.rest, row))
		r.passes(a.URL, 1, row)
	}
}

func TestTotalThatChangesCausesAnotherLook(t *testing.T) {
	r, l := newRig(t), &list{size: 2, totals: true}
	src := r.serve(l, 5)
	slideOnce(l)
	r.must(r.stepper(src).pull())
	r.expectLog(l, "0 2 0 2")
	if !r.has(3) {
		t.Errorf("the second look did not bring row 3: %v", r.copied())
	}
}

func TestPageCountThatFallsCausesAnotherLook(t *testing.T) {
	r, l := newRig(t), &list{size: 2}
	src := r.serve(l, 5)
	l.before = func(w http.ResponseWriter, offset int) bool {
		if offset > 0 {
			l.change(1, true)
		}
		w.Header().Set("X-Total-Pages", fmt.Sprint((len(l.alive())+1)/2))
		return false
	}
	r.must(r.stepper(src).pull())
	r.expectLog(l, "0 2 0 2")
	if !r.has(3) {
		t.Errorf("the second look did not bring row 3: %v", r.copied())
	}
}

// An edit moves a row to one end of the list, which leaves the total as it was.
func TestRowThatComesTwiceCausesAnotherLook(t *testing.T) {
	for name, c := range map[string]struct {
		list  *list
		asked string
	}{
		"oldest first":    {&list{}, "0 2 4 0 2 4"},
		"newest first":    {&list{descending: true}, "0 2 4 0 2 4"},
		"by the last row": {&list{style: byLastRow}, "0 0 0"}, // nothing slides past such a cursor
	} {
		t.Run(name, func(t *testing.T) {
			r, l := newRig(t), c.list
			l.size, l.byTime, l.totals = 2, true, l.style != byLastRow
			s := r.stepper(r.serve(l, 5))
			l.before = func(http.ResponseWriter, int) bool {
				if len(l.log) == 2 {
					l.change(1, false)
					l.before = nil
				}
				return false
			}
			r.must(s.pull())
			r.expectLog(l, c.asked)
			r.expectCopy(l)
		})
	}
}

// A server also answers 400 when it will page no further.
func TestRefusalAfterAFullPageIsNoEnd(t *testing.T) {
	r := newRig(t)
	a := r.api(map[string]reply{"p=1": ok(array(ann)), "p=2": ok(array(bob)), "p=3": {status: http.StatusBadRequest}})
	a.Pages.NumberParam = "p"
	_ = r.fails(a.URL, source.ErrPermanent, "page 3")
}

func TestUnchangedPagesCostA304(t *testing.T) {
	r, l := newRig(t), &list{size: 2, etags: true}
	s := r.stepper(r.serve(l, 5))
	s.pass()
	l.asked()
	s.reopen()
	s.pass()
	r.expectLog(l, "0= 2= 4=")

	l.change(3, false)
	l.insert()
	s.pass()
	r.expectLog(l, "0= 2 4")
	r.expectCopy(l)

	s.pass()
	r.expectLog(l, "0= 2= 4= 4") // the last page is full
	l.insert()
	s.pass()
	r.expectLog(l, "0= 2= 4= 4 6")
	r.expectCopy(l)

	l.change(5, true)
	s.pass()
	r.expectLog(l, "0= 2= 4 0 2 4= 4")
	r.expectCopy(l)
}

func TestPageThatRepeatsOneThatWasSpared(t *testing.T) {
	r, l := newRig(t), &list{size: 1, etags: true, descending: true}
	s := r.stepper(r.serve(l, 3))
	s.pass()
	l.before = func(_ http.ResponseWriter, offset int) bool {
		if offset == 1 {
			l.insert()
			l.before = nil
		}
		return false
	}
	r.must(s.pull())
	r.expectCopy(l)
}

func TestTokenStaysSmall(t *testing.T) {
	const pages = 1100
	r, l := newRig(t), &list{size: 1, etags: true}
	s := r.stepper(r.serve(l, pages))
	s.pass()
	l.asked()
	s.pass()
	if n := strings.Count(l.asked(), "="); n != pages || len(s.token) > 90<<10 {
		t.Errorf("%d of %d pages were spared, with a token of %d bytes", n, pages, len(s.token))
	}
}
