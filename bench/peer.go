package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// A peer is the directory of peer.mjs, with its packages installed.
type peer string

func installPeer(ctx context.Context, progress io.Writer) (peer, error) {
	dir := filepath.Join("bench", "peer")
	if _, err := os.Stat(filepath.Join(dir, "peer.mjs")); err != nil {
		return "", errors.New("-peer works from the root of the checkout")
	}
	if _, err := os.Stat(filepath.Join(dir, "node_modules", "better-sqlite3", "build", "Release", "better_sqlite3.node")); err == nil {
		return peer(dir), nil
	}
	install := exec.CommandContext(ctx, "npm", "install", "--no-audit", "--no-fund", "--no-package-lock")
	install.Dir, install.Stdout, install.Stderr = dir, progress, progress
	if err := install.Run(); err != nil {
		return "", fmt.Errorf("npm install in %s (it compiles SQLite; if it cannot get Node's headers, set npm_config_nodedir to Node's prefix): %w", dir, err)
	}
	return peer(dir), nil
}

// run measures the peer as apps use it, and at its best.
func (p peer) run(ctx context.Context, s settings, record func(contender, workload string, m measurement)) error {
	var names []string
	for _, w := range s.only {
		names = append(names, w.name)
	}
	for _, form := range [][]string{{namePeerBest, "--api", "adapter", "--inline-paths"}, {namePeer}} {
		args := []string{filepath.Join(string(p), "peer.mjs"), "--rows", strconv.Itoa(s.rows), "--only", strings.Join(names, ",")}
		var fields map[string]json.RawMessage
		if err := decodeOutput(exec.CommandContext(ctx, "node", append(args, form[1:]...)...), &fields); err != nil {
			return fmt.Errorf("%s: %w", form[0], err)
		}
		for _, name := range names {
			var m measurement
			if err := json.Unmarshal(fields[name], &m); err != nil {
				return fmt.Errorf("%s on %s: %w", name, form[0], err)
			}
			record(form[0], name, m)
		}
	}
	return nil
}
