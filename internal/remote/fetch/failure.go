package fetch

import (
	"html"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/claimcache/claimcache/source"
)

const (
	failureBytes = 32 << 10 // how much of a failed response is read
	messageRunes = 300      // how much of it is quoted
)

// CacheBuster names a parameter that is new in each request. Errors leave it out, so that
// a failure that repeats keeps its text.
const CacheBuster = "cache-buster"

var htmlTitle = regexp.MustCompile(`(?is)<title[^>]*>(.*?)</title>`)

// Failure turns a response from [Client.Do] into a [*source.HTTPError]. It reads
// the start of the body, and leaves closing it to the caller.
func (c *Client) Failure(resp *http.Response) error {
	text, _ := io.ReadAll(io.LimitReader(resp.Body, failureBytes)) // the status is the news
	return &source.HTTPError{
		Status:     resp.StatusCode,
		URL:        c.quote(resp.Request.URL),
		Message:    c.Summary(string(text)),
		RetryAfter: c.RetryAfter(resp),
	}
}

// Summary returns one short [Client.Printable] line for a server's text. Of an HTML
// page it keeps the title.
func (c *Client) Summary(text string) string {
	if strings.HasPrefix(http.DetectContentType([]byte(text)), "text/html") {
		title := htmlTitle.FindStringSubmatch(text)
		text = "an HTML page"
		if title != nil {
			text += ` titled "` + strings.TrimSpace(html.UnescapeString(title[1])) + `"`
		}
	}
	// Hiding comes first, since half a secret would not be found.
	runes := []rune(strings.Join(strings.Fields(c.hide(text)), " "))
	if len(runes) > messageRunes {
		runes = append(runes[:messageRunes], '…')
	}
	return Escape(string(runes))
}

// quote returns u as an error shows it.
func (c *Client) quote(u *url.URL) string {
	steady := *u
	steady.RawQuery = without(u.RawQuery, func(name, _ string) bool { return name == CacheBuster })
	return c.Printable(Identity(&steady))
}
