package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// imitatedRows is how many rows each imitation has. Their IDs count from 1.
const imitatedRows = 250

// rowsAfter returns a page as a JSON array, and the ID of its last row if more follow it.
func rowsAfter(after, size int) (rows string, last int) {
	var page []string
	for id := after + 1; id <= min(after+size, imitatedRows); id++ {
		page = append(page, fmt.Sprintf(`{"id":"%d"}`, id))
	}
	if after+size < imitatedRows {
		last = after + size
	}
	return "[" + strings.Join(page, ",") + "]", last
}

// ifMore formats the last row's ID if more rows follow, and otherwise returns end.
func ifMore(last int, format, end string) string {
	if last == 0 {
		return end
	}
	return fmt.Sprintf(format, last)
}

// imitation answers as the documentation of an API says that it pages.
func imitation(api string, w http.ResponseWriter, req *http.Request) {
	number := func(name string) int { n, _ := strconv.Atoi(strings.TrimPrefix(req.FormValue(name), "c=")); return n }
	self := "http://" + req.Host + req.URL.Path
	switch api {
	case "GitHub":
		page := max(number("page"), 1)
		rows, last := rowsAfter((page-1)*number("per_page"), number("per_page"))
		if last != 0 {
			w.Header().Set("Link", fmt.Sprintf(`<%[1]s?per_page=100&page=%d>; rel="next", <%[1]s?per_page=100&page=3>; rel="last"`, self, page+1))
		}
		fmt.Fprint(w, rows)
	case "Stripe":
		rows, last := rowsAfter(number("starting_after"), number("limit"))
		fmt.Fprintf(w, `{"object":"list","url":"/v1/customers","has_more":%t,"data":%s}`, last != 0, rows)
	case "Slack":
		rows, last := rowsAfter(number("cursor"), number("limit")-110) // a page may be short before the end
		fmt.Fprintf(w, `{"ok":true,"members":%s,"offset":"U1","cache_ts":1,"response_metadata":{"next_cursor":"%s"}}`, rows, ifMore(last, "c=%d", ""))
	case "Google":
		rows, last := rowsAfter(number("pageToken"), number("pageSize"))
		fmt.Fprintf(w, `{%s"kind":"drive#fileList","incompleteSearch":false,"files":%s}`, ifMore(last, `"nextPageToken":"c=%d",`, ""), rows)
	case "OData":
		if req.FormValue("$filter") != "accountEnabled eq true" {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		rows, last := rowsAfter(number("$skiptoken"), 100)
		next := ifMore(last, `,"@odata.nextLink":"`+self+`?$filter=accountEnabled eq true&$skiptoken=%d"`, "")
		fmt.Fprintf(w, `{"@odata.context":"%s/$metadata#users","@odata.count":%d,"value":%s%s}`, self, imitatedRows, rows, next)
	case "JSON:API":
		rows, last := rowsAfter(number("page[offset]"), number("page[size]"))
		next := ifMore(last, `{"href":"`+self+`?page[size]=100&page[offset]=%d"}`, "null")
		fmt.Fprintf(w, `{"meta":{"totalPages":3},"data":%s,"included":[{"id":"0"}],"links":{"self":"%s","next":%s}}`, rows, self, next)
	case "WordPress":
		if number("page") > 3 {
			http.Error(w, `{"code":"rest_post_invalid_page_number"}`, http.StatusBadRequest)
			return
		}
		rows, _ := rowsAfter((number("page")-1)*number("per_page"), number("per_page"))
		w.Header().Set("X-WP-Total", strconv.Itoa(imitatedRows))
		w.Header().Set("X-WP-TotalPages", "3")
		fmt.Fprint(w, rows)
	case "GraphQL":
		var body struct {
			Query     string
			Variables struct{ After string }
		}
		if json.NewDecoder(req.Body).Decode(&body) != nil || req.Method != http.MethodPost || !strings.Contains(body.Query, "after:$after") {
			fmt.Fprint(w, `{"errors":[{"message":"A query attribute must be specified"}]}`)
			return
		}
		after, _ := strconv.Atoi(body.Variables.After)
		rows, last := rowsAfter(after, 100)
		fmt.Fprintf(w, `{"data":{"viewer":{"repositories":{"nodes":%s,"pageInfo":{"endCursor":"%d","hasNextPage":%t}}}}}`, rows, after+100, last != 0)
	}
}

// TestCommandsForWellKnownAPIs runs each row of the manual's table, with only the host changed.
func TestCommandsForWellKnownAPIs(t *testing.T) {
	manual, err := os.ReadFile("../../docs/sources/poll.md")
	if err != nil {
		t.Fatal(err)
	}
	table := regexp.MustCompile("(?m)^\\| (\\S+) \\| `(--poll .*)` \\|\r?$").FindAllStringSubmatch(string(manual), -1)
	if len(table) != 8 {
		t.Fatalf("the table has %d rows", len(table))
	}
	host, word := regexp.MustCompile(`^https://[^/]+`), regexp.MustCompile(`'[^']*'|\S+`)
	for _, row := range table {
		t.Run(row[1], func(t *testing.T) {
			u := newUser(t)
			requests := make(chan struct{}, 100)
			url := u.serve(func(w http.ResponseWriter, req *http.Request) {
				requests <- struct{}{}
				imitation(row[1], w, req)
			})
			flags := word.FindAllString(row[2], -1)
			for i, flag := range flags {
				flags[i] = strings.Trim(flag, "'")
			}
			if flags[1] = host.ReplaceAllString(flags[1], url); !strings.HasPrefix(flags[1], url) {
				t.Fatalf("%s is not on the test's server", flags[1])
			}
			u.run(0, "250 rows, 250 written", "sync app.db rows --once", flags...)
			u.run(0, "250 rows, 0 written", "sync app.db rows --once", flags...)
			if len(requests) != 6 {
				t.Errorf("two passes through three pages took %d requests", len(requests))
			}
		})
	}
}
