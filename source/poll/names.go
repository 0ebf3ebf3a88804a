package poll

import (
	"regexp"
	"strings"
	"unicode"
)

// A role is what a field or a header says about a response.
type role int

const (
	saysNothing role = iota
	saysMore         // true if there is another page
	saysLast         // true if there is none
	saysFirst        // true if no page comes before
	saysNext         // the next page's URL or cursor
	saysCursor       // a cursor, which some APIs also repeat from the request or send on the last page
	saysLinks        // a list of links, of which one may lead to the next page
	saysTotal        // the number of rows on all pages
	saysPages        // the number of pages
	saysFailure      // empty unless the request failed
	saysSuccess      // false if the request failed
	saysTrouble      // as saysFailure, but the name is often used for data too
	saysStatus       // a word or a code for how the request went, or data
)

// plain reduces a name to its letters, so that has_more, hasMore and Has-More are one.
func plain(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// lastName returns the plain name of a field or a header, without what leads to it.
func lastName(name string) string { return plain(name[strings.LastIndexAny(name, ".:")+1:]) }

// wholeName matches a whole plain name. ROWS stands for the words that APIs have for their rows.
func wholeName(patterns ...string) *regexp.Regexp {
	const rows = `(items?|results?|records?|rows?|entries|elements|objects|docs|documents|hits|data)`
	return regexp.MustCompile(`^(` + strings.ReplaceAll(strings.Join(patterns, "|"), "ROWS", rows) + `)$`)
}

var usualNames = []struct {
	role  role
	names *regexp.Regexp
}{
	{saysMore, wholeName(`(has|is)?more(pages?|ROWS)?(available|remaining|incollection)?`, `hasnext(page|ROWS)?`, `(is)?truncated`, `exceededtransferlimit`)},
	{saysLast, wholeName(`(is)?last`, `islastpage`, `endofstream`)},
	{saysFirst, wholeName(`(is)?first(page)?`)},
	{saysNext, wholeName(`(odata|hydra)?next(page|batch|results|records)?(cursor(mark)?|(continuation)?token|link|url|uri|href|path|offset|start|marker|key)?`,
		`nextpage(id|number|num|no|index|params)`, `nextmaxid`, `continuationtoken`, `lastevaluatedkey`)},
	{saysCursor, wholeName(`(end|after|page)?cursor`, `after`, `offset`, `(page|pagination)token`, `continuation`, `continue`, `scrollid`)},
	{saysLinks, wholeName(`links?`)},
	{saysTotal, wholeName(`(hydra)?total(ROWS)?(count|size|found)?`, `(odata)?count`, `(num|nb|(total)?numberof)ROWS`, `numfound`,
		`(items?|results?|records?|rows?)(count|total)`)},
	{saysPages, wholeName(`(total|num|nb|numberof)?pages`, `totalpage`, `(total)?pages?count`, `lastpage`)},
	{saysFailure, wholeName(`errors?`, `errormessages?`, `incomplete(results|search)`)},
	{saysSuccess, wholeName(`(is)?success`, `ok`)},
	{saysTrouble, wholeName(`err(or)?(code|msg|description|details?)?`, `(has|is)errors?`, `exception`, `fault`, `timedout`)},
	{saysStatus, wholeName(`status(code)?`, `stat`, `code`, `result`)},
}

// usualRole returns what APIs commonly mean by a name.
func usualRole(name string) role {
	name = plain(name)
	for _, usual := range usualNames {
		if usual.names.MatchString(name) {
			return usual.role
		}
	}
	return saysNothing
}

// failing reports whether a role is about a request's failure, and not about its pages.
func (r role) failing() bool { return r >= saysFailure }

var pagingHolders = wholeName(`(response|page)?meta(data)?`, `links`, `(pages?|paging|pagination)(info|details|data|meta)?`, `pager`, `paginator`,
	`cursors?`, `(result)?info`, `additionaldata`, `hydraview`)

// holdsPaging reports whether APIs commonly keep the fields of paging in an object of this name.
func holdsPaging(name string) bool { return pagingHolders.MatchString(plain(name)) }

// These match the values of fields with the roles saysStatus and saysTrouble.
var (
	badStatus = wholeName(`error`, `fail(ed|ure)?`, `false`, `[45]\d\d`)
	noTrouble = wholeName(`ok`, `success`, `none`, `noerror`, `0+`, `200`)
)

// deletionNames matches the usual names of a field that marks a deleted row.
var deletionNames = wholeName(`(is|was)?(deleted|removed)(at|on|date|time)?`, `tombstone`)

// alike reports whether one name may be a misspelling of another: their letters differ by one that
// is added or changed, or by two that are swapped.
func alike(a, b string) bool {
	a, b = plain(a), plain(b)
	if min(len(a), len(b)) < len("gone") { // most short words are alike
		return a == b
	}
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return len(a) <= 1 && len(b) <= 1 || len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
}
