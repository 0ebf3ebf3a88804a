package fetch

import (
	"math"
	"net/http"
	"regexp"
	"strconv"
	"time"
)

// maxWait is the longest that a server can make a client wait before it asks again.
const maxWait = time.Hour

// RetryAfter returns how long a server that has refused a request wants to be left alone, or 0.
func (c *Client) RetryAfter(resp *http.Response) time.Duration {
	return retryAfter(resp.StatusCode, resp.Header, c.env.Clock.Now())
}

// Pause returns how long to wait after a response which says that no requests remain, or 0.
func (c *Client) Pause(resp *http.Response) time.Duration {
	if !spent(resp.Header) {
		return 0
	}
	wait, _ := resetIn(resp.Header, c.env.Clock.Now())
	return wait
}

// retryAfter reads Retry-After or, if a rate limit is the reason for the refusal, its reset time.
func retryAfter(status int, header http.Header, now time.Time) time.Duration {
	limited := spent(header)
	wait, found := waitIn(header.Get("Retry-After"), header, now)
	if !found && (limited || status == http.StatusTooManyRequests) {
		wait, found = resetIn(header, now)
	}
	if wait == 0 && status == http.StatusForbidden && (found || limited) {
		return time.Second // without a wait the status would count as permanent
	}
	return wait
}

// These find values in the one RateLimit header, in both of the forms that its drafts give.
var (
	remainingParam = regexp.MustCompile(`(?:^|[,;])\s*(?:r|remaining)=(\d+)`)
	resetParam     = regexp.MustCompile(`(?:^|[,;])\s*(?:t|reset)=(\d+)`)
)

func limitValue(header http.Header, name string, param *regexp.Regexp) string {
	for _, prefix := range []string{"X-RateLimit-", "RateLimit-", "X-Rate-Limit-"} {
		if value := header.Get(prefix + name); value != "" {
			return value
		}
	}
	if found := param.FindStringSubmatch(header.Get("RateLimit")); found != nil {
		return found[1]
	}
	return ""
}

func spent(header http.Header) bool {
	remaining, err := strconv.ParseFloat(limitValue(header, "Remaining", remainingParam), 64)
	return err == nil && remaining == 0
}

var decimal = regexp.MustCompile(`^\d+(\.\d+)?$`)

// resetIn returns the time until a rate limit is reset, which may be given as a Unix time in
// seconds or milliseconds too.
func resetIn(header http.Header, now time.Time) (wait time.Duration, found bool) {
	value := limitValue(header, "Reset", resetParam)
	if unix, err := strconv.ParseFloat(value, 64); err == nil && unix >= 1e9 && unix < 1e13 {
		if unix >= 1e12 {
			unix /= 1000
		}
		value = time.Unix(int64(math.Ceil(unix)), 0).UTC().Format(time.RFC3339)
	}
	return waitIn(value, header, now)
}

// waitIn reads a number of seconds or a date. A date counts from the server's own Date if it
// sent one, so that the two clocks need not agree.
func waitIn(value string, header http.Header, now time.Time) (wait time.Duration, found bool) {
	if decimal.MatchString(value) {
		seconds, _ := strconv.ParseFloat(value, 64) // too large a number is infinite
		return time.Duration(min(seconds, maxWait.Seconds()) * float64(time.Second)), true
	}
	until, err := http.ParseTime(value)
	if err != nil {
		until, err = time.Parse(time.RFC3339, value)
	}
	if err != nil {
		return 0, false
	}
	if date, err := http.ParseTime(header.Get("Date")); err == nil {
		now = date
	}
	return min(max(until.Sub(now), 0), maxWait), true
}
