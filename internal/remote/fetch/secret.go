package fetch

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/claimcache/claimcache/source"
)

// secretName fits the parameters that carry credentials, and the parts of a signed
// URL that change with each signature.
var secretName = regexp.MustCompile(`(?i)^(key|sig|auth|authorization|jwt|pass|pwd|appid|hmac|x-amz-.*|x-goog-.*|awsaccesskeyid)$` +
	`|(secret|token|password|passwd|signature|credentials?|(api|app|access|auth|secret|private|subscription)[-_]?key)$`)

func isSecret(name string) bool { return secretName.MatchString(name) }

// Identity returns u without its fragment and its credentials: the userinfo, and
// parameters with names such as secret, token, api_key and signature.
func Identity(u *url.URL) string {
	clean := *u
	clean.User, clean.Fragment, clean.RawFragment, clean.ForceQuery = nil, "", "", false
	clean.RawQuery = without(u.RawQuery, func(name, _ string) bool { return isSecret(name) })
	return clean.String()
}

// signingName fits the credentials that are new each time that a URL is signed.
var signingName = regexp.MustCompile(`(?i)^(sig|hmac|x-(amz|goog)-(algorithm|content-sha256|date|expires|security-token|signedheaders))$|signature$`)

// scopedName fits the credentials that name a key, and after a slash the day of signing.
var scopedName = regexp.MustCompile(`(?i)^x-(amz|goog)-credential$`)

// Secret returns the credentials in URLs that tell users apart, for [source.Info.Secret]. They
// are what [Identity] leaves out, less signatures and their times. Their order and escaping do
// not count. Stored digests depend on this text, so it must never change.
func Secret(urls ...*url.URL) string {
	var found []string
	for _, u := range urls {
		if u.User != nil {
			password, _ := u.User.Password()
			found = append(found, url.QueryEscape(u.User.Username())+":"+url.QueryEscape(password))
		}
		for pair := range strings.SplitSeq(u.RawQuery, "&") {
			name, value, _ := strings.Cut(pair, "=")
			name, value = unescape(name), unescape(value)
			if scopedName.MatchString(name) {
				value, _, _ = strings.Cut(value, "/")
			}
			if isSecret(name) && !signingName.MatchString(name) {
				found = append(found, url.QueryEscape(name)+"="+url.QueryEscape(value))
			}
		}
	}
	slices.Sort(found)
	return strings.Join(slices.Compact(found), "&")
}

// without drops parameters from a query. Unlike [url.Values] it leaves the rest
// byte for byte, those with a semicolon too.
func without(query string, drop func(name, value string) bool) string {
	pairs := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		return pair == "" || drop(unescape(name), unescape(value))
	})
	return strings.Join(pairs, "&")
}

func unescape(text string) string {
	if plain, err := url.QueryUnescape(text); err == nil {
		return plain
	}
	return text
}

// Printable returns a server's text with the client's secrets hidden and control
// characters escaped.
func (c *Client) Printable(text string) string { return Escape(c.hide(text)) }

// Redact returns err with a message that is [Client.Printable].
func (c *Client) Redact(err error) error {
	if err == nil {
		return nil
	}
	if text := c.Printable(err.Error()); text != err.Error() {
		return &redacted{text, err}
	}
	return err
}

type redacted struct {
	text  string
	cause error
}

func (e *redacted) Error() string { return e.text }
func (e *redacted) Unwrap() error { return e.cause }

// Escape writes each character that a terminal might act on as Go would quote it.
func Escape(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// shortestSecret keeps a value such as "1" from blotting out every message.
const shortestSecret = 4

// hide replaces each secret, in the spellings that a server is likely to echo.
func (c *Client) hide(text string) string {
	var forms []string
	for _, secret := range c.secrets() {
		if len(secret) >= shortestSecret {
			quoted, _ := json.Marshal(secret) // strings always marshal
			forms = append(forms, secret, url.QueryEscape(secret), url.PathEscape(secret),
				string(quoted[1:len(quoted)-1]), strings.ReplaceAll(secret, "/", `\/`))
		}
	}
	slices.SortFunc(forms, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, form := range forms {
		pairs = append(pairs, form, "[hidden]")
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

func (c *Client) secrets() []string {
	c.mu.Lock()
	secrets := append(secretsOf(c.former), c.offered...)
	if c.current != nil {
		secrets = append(secrets, secretsOf(*c.current)...)
	}
	c.mu.Unlock()

	if user := c.origin.User; user != nil {
		password, _ := user.Password()
		basic := base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
		secrets = append(secrets, cmp.Or(password, user.Username()), basic)
	}
	for name, values := range c.origin.Query() {
		if isSecret(name) {
			secrets = append(secrets, values...)
		}
	}
	return secrets
}

func secretsOf(credentials source.Credentials) []string {
	var secrets []string
	for _, values := range credentials.Query {
		secrets = append(secrets, values...)
	}
	for _, values := range credentials.Header {
		for _, value := range values {
			// A server names the token of "Bearer token" without its scheme.
			secrets = append(secrets, value, value[strings.LastIndexByte(value, ' ')+1:])
		}
	}
	return secrets
}
