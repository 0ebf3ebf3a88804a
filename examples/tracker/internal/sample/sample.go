// Package sample is the tracker's server, with made-up issues.
package sample

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/mutate"
)

// Open returns an authority that has at least n issues. It lets everyone write any of them.
func Open(ctx context.Context, path string, n int) (*authority.Server, error) {
	server, err := authority.Open(ctx, authority.SQLite(path), authority.Config{
		Authenticate: authority.Anonymous, Mutators: mutate.Builtins(), Default: authority.Tables("issues"),
	})
	if err != nil {
		return nil, err
	}
	err = server.Write(ctx, func(tx *authority.Tx) error {
		err := tx.Get(ctx, "issues", strconv.Itoa(n-1), new(struct{}))
		if !errors.Is(err, mutate.ErrNotFound) {
			return err
		}
		for i := range n {
			if err := tx.Put(ctx, "issues", strconv.Itoa(i), issue(i)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, server.Close())
	}
	return server, nil
}

func issue(i int) map[string]any {
	pick := func(words ...string) string { return words[i%len(words)] }
	return map[string]any{
		"id":     strconv.Itoa(i),
		"title":  fmt.Sprintf("%s in the %s %d", pick("Crash", "delay", "Typo", "leak", "Hang"), pick("parser", "café menu", "editor", "sync", "login", "export", "chart"), i),
		"body":   "Seen on " + pick("Linux", "macOS", "Windows", "Android", "iOS", "FreeBSD", "Plan 9", "Solaris", "Haiku", "NetBSD", "AIX") + ".",
		"status": pick("open", "open", "active", "closed"),
		"labels": []string{pick("bug", "docs", "speed")},
	}
}
