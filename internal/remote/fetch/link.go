package fetch

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// ownValue stands in a stored link for the value that the client's own URL gives the same parameter.
const ownValue = "(own)"

// cursorName fits the parameters whose names look secret, but which only name a page.
var cursorName = regexp.MustCompile(`(?i)page|skip|next|continu|cursor|delta|sync|start|after`)

// Conceal returns a link from the server without the client's credentials that the server has
// copied into it. [Client.Reveal] and the next request put them back.
func (c *Client) Conceal(link *url.URL) string {
	c.mu.Lock()
	current := c.current
	c.mu.Unlock()

	hidden := *link
	if hidden.User != nil && hidden.User.String() == c.origin.User.String() {
		hidden.User = nil
	}
	own := c.origin.Query()
	pairs := strings.Split(link.RawQuery, "&")
	for i, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		switch {
		case current != nil && slices.Contains(current.Query[unescape(name)], unescape(value)):
			pairs[i] = ""
		case isSecret(unescape(name)) && own.Has(unescape(name)) && own.Get(unescape(name)) == unescape(value):
			pairs[i] = name + "=" + ownValue
		}
	}
	hidden.RawQuery = strings.Join(slices.DeleteFunc(pairs, func(pair string) bool { return pair == "" }), "&")
	return hidden.String()
}

// Reveal undoes what [Client.Conceal] did to the parameters of the client's own URL.
func (c *Client) Reveal(link *url.URL) *url.URL {
	pairs := strings.Split(link.RawQuery, "&")
	for i, pair := range pairs {
		if name, found := strings.CutSuffix(pair, "="+ownValue); found {
			pairs[i] = name + "=" + url.QueryEscape(c.origin.Query().Get(unescape(name)))
		}
	}
	shown := *link
	shown.RawQuery = strings.Join(pairs, "&")
	return &shown
}

// Storable reports whether a cursor, or a link from [Client.Conceal], is free of secrets: the
// client's, and those that the server has added, such as a signature.
func (c *Client) Storable(text string) bool {
	if c.hide(text) != text {
		return false
	}
	link, err := url.Parse(text)
	if err != nil || !IsHTTP(link) {
		return true
	}
	secret := func(name, value string) bool {
		return isSecret(name) && value != ownValue && !cursorName.MatchString(name)
	}
	return link.User == nil && without(link.RawQuery, secret) == without(link.RawQuery, func(_, _ string) bool { return false })
}

// escapeQuery escapes what people and servers leave raw in a query, but a request line cannot hold.
func escapeQuery(query string) string {
	var out strings.Builder
	for _, b := range []byte(query) {
		if b <= ' ' || b > '~' || strings.IndexByte(`"<>`, b) >= 0 {
			fmt.Fprintf(&out, "%%%02X", b)
		} else {
			out.WriteByte(b)
		}
	}
	return out.String()
}
