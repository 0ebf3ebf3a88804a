package fetch

import (
	"maps"
	"math/big"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/source"
)

// FuzzRetryAfter checks both spellings of a delay, and that nothing asks for more than an hour.
func FuzzRetryAfter(f *testing.F) {
	f.Add("120", int32(90))
	f.Add("99999999999999999999", int32(-5))
	f.Add("Sun, 06 Nov 9994 08:49:37 GMT", int32(1e9))
	f.Fuzz(func(t *testing.T, value string, ahead int32) {
		now := time.Unix(1e9, 0).UTC()
		got := retryAfter(http.StatusTooManyRequests, http.Header{"Retry-After": {value}}, now)
		if seconds, ok := new(big.Int).SetString(value, 10); got < 0 || got > time.Hour ||
			ok && strings.Trim(value, "0123456789") == "" && got.Seconds() != min(float(seconds), 3600) {
			t.Fatalf("%q asks for %v", value, got)
		}
		want := time.Duration(ahead) * time.Second
		header := http.Header{"Date": {now.Format(http.TimeFormat)}, "Retry-After": {now.Add(want).Format(http.TimeFormat)}}
		if got := retryAfter(http.StatusTooManyRequests, header, time.Time{}); got != min(max(want, 0), time.Hour) {
			t.Fatalf("%v asks for %v", header, got)
		}
	})
}

func float(n *big.Int) float64 {
	f, _ := n.Float64()
	return f
}

// FuzzIdentity checks with net/url that an identity keeps all the parameters but the secret ones.
func FuzzIdentity(f *testing.F) {
	f.Add("a=1&%74oken=x&&api-key&b=%2C+&a=")
	f.Fuzz(func(t *testing.T, raw string) {
		want, err := url.ParseQuery(raw)
		if err != nil {
			return
		}
		maps.DeleteFunc(want, func(name string, _ []string) bool { return isSecret(name) })
		identity := Identity(&url.URL{Scheme: "https", User: url.UserPassword("u", "p"), Host: "example.com", RawQuery: raw, Fragment: "f"})
		base, kept, _ := strings.Cut(identity, "?")
		if got, err := url.ParseQuery(kept); err != nil || base != "https://example.com" || !maps.EqualFunc(got, want, slices.Equal) {
			t.Fatalf("%q has the identity %q", raw, identity)
		}
	})
}

// FuzzSummary checks that a server's text becomes one printable line without the secret that it echoes.
func FuzzSummary(f *testing.F) {
	f.Add("<!DOCTYPE html><title>\n", "&amp;\x1b[2J</title>")
	f.Add("{\"error\":\"\xff", "\"}\r\n")
	const secret = "s3cr3t/+"
	client := New(source.Env{}, &url.URL{RawQuery: "token=" + url.QueryEscape(secret)})
	f.Fuzz(func(t *testing.T, before, after string) {
		got := client.Summary(before + secret + after)
		if strings.Contains(got, secret) || strings.ContainsFunc(got, func(r rune) bool { return !strconv.IsGraphic(r) }) {
			t.Fatalf("%q and %q around the secret gave %q", before, after, got)
		}
	})
}
