package poll

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// These follow the grammar of RFC 8288, in which both a URL and a quoted value may hold a comma.
var (
	linkValue = regexp.MustCompile(`<([^>]*)>((?:"(?:[^"\\]|\\.)*"|[^",])*)`)
	linkParam = regexp.MustCompile(`;\s*([^\s;=]+)\s*=\s*("(?:[^"\\]|\\.)*"|[^\s;]*)`)
)

func nextLink(header http.Header) string {
	for _, link := range linkValue.FindAllStringSubmatch(strings.Join(header.Values("Link"), ","), -1) {
		for _, param := range linkParam.FindAllStringSubmatch(strings.ToLower(link[2]), -1) {
			if param[1] == "rel" && slices.Contains(strings.Fields(strings.Trim(param[2], `"'`)), "next") {
				return link[1]
			}
		}
	}
	return ""
}

// leadsOn reports whether a member of a list of links is the one to the next page.
func leadsOn(link gjson.Result) bool {
	return link.IsObject() && (link.Get("rel").Str == "next" || link.Get("relation").Str == "next")
}

// target returns the URL in a link object such as {"href": …}, or in the link of a list that
// leads on. It returns any other value as it is.
func target(value gjson.Result) gjson.Result {
	if links := value.Array(); value.IsArray() && (len(links) == 0 || links[0].IsObject()) {
		i := slices.IndexFunc(links, leadsOn)
		if i < 0 {
			return gjson.Parse("null")
		}
		value = links[i]
	}
	for _, name := range []string{"href", "url"} {
		if address := value.Get(name); value.IsObject() && address.Exists() {
			return address
		}
	}
	return value
}
