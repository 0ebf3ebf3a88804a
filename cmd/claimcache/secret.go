package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
)

const (
	credentialFlags = "header secret-env secret-file secret-header secret-param"
	maxSecretBytes  = 64 << 10
)

var (
	headerName  = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")
	headerValue = regexp.MustCompile(`^[^\x00-\x1f\x7f]*$`)
	secretText  = regexp.MustCompile(`^[ -~]+$`)
)

// secretFlags are the flags of sync that make its credentials. No error quotes one, since
// a secret may have been given in the place of a name.
type secretFlags struct {
	headers       []string
	env, file     string // where the secret is
	header, param string // how it is sent
}

func (s *secretFlags) addTo(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringArrayVar(&s.headers, "header", nil, "send `'NAME: VALUE'` to the source's host; never stored (repeatable)")
	f.StringVar(&s.env, "secret-env", "", "send the secret in this environment `VARIABLE` to the source's host, as a bearer token")
	f.StringVar(&s.file, "secret-file", "", "the same from a `FILE`, which is read again after a 401")
	f.StringVar(&s.header, "secret-header", "", "send the secret as the whole value of this `HEADER` instead")
	f.StringVar(&s.param, "secret-param", "", "send the secret as this query `PARAMETER` instead")
	cmd.MarkFlagsMutuallyExclusive("secret-env", "secret-file")
	cmd.MarkFlagsMutuallyExclusive("secret-header", "secret-param")
}

func (s *secretFlags) credentials(cmd *cobra.Command) (cache.Option, error) {
	header := http.Header{}
	for i, text := range s.headers {
		name, value, found := strings.Cut(text, ":")
		if !found || !headerName.MatchString(name) || !headerValue.MatchString(value) {
			return nil, fmt.Errorf("--header number %d is not 'NAME: VALUE' on one line", i+1)
		}
		header.Add(name, strings.TrimSpace(value))
	}
	if s.header != "" && !headerName.MatchString(s.header) {
		return nil, errors.New("--secret-header takes only the name of a header")
	}
	secret, err := s.first(cmd)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(s.file)
	rereadable := err == nil && info.Mode().IsRegular() // a pipe can be read only once
	return cache.Credentials(func(context.Context) (source.Credentials, error) {
		if !rereadable {
			return s.carry(secret, header), nil
		}
		current, err := readSecret(s.file)
		return s.carry(current, header), err
	}), nil
}

// first returns the secret as it is now, or "" if none was asked for.
func (s *secretFlags) first(cmd *cobra.Command) (secret string, err error) {
	switch {
	case cmd.Flags().Changed("secret-env"):
		secret, err = oneSecret("the variable that --secret-env names", os.Getenv(s.env))
	case cmd.Flags().Changed("secret-file"):
		secret, err = readSecret(s.file)
	case s.header != "" || s.param != "":
		return "", errors.New("--secret-header and --secret-param need --secret-env or --secret-file")
	}
	return secret, failed(err)
}

func (s *secretFlags) carry(secret string, header http.Header) source.Credentials {
	c := source.Credentials{Header: header.Clone()}
	switch {
	case secret == "":
	case s.param != "":
		c.Query = url.Values{s.param: {secret}}
	case s.header != "":
		c.Header.Set(s.header, secret)
	default:
		c.Header.Set("Authorization", "Bearer "+strings.TrimPrefix(secret, "Bearer "))
	}
	return c
}

func readSecret(path string) (string, error) {
	const what = "the file that --secret-file names"
	file, err := os.Open(path)
	var text []byte
	if err == nil {
		defer file.Close()
		text, err = io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxSecretBytes+1))
	}
	if unread, ok := errors.AsType[*os.PathError](err); ok {
		err = unread.Err
	}
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w", what, err)
	}
	return oneSecret(what, string(text))
}

func oneSecret(what, text string) (string, error) {
	switch secret := strings.TrimSpace(text); {
	case len(text) > maxSecretBytes:
		return "", fmt.Errorf("%s has more than %d bytes", what, maxSecretBytes)
	case secret == "":
		return "", fmt.Errorf("%s is empty or not set", what)
	case !secretText.MatchString(secret):
		return "", fmt.Errorf("%s must hold only the secret, as one line of printable ASCII", what)
	default:
		return secret, nil
	}
}
