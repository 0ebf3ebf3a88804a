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
	"slices"
	"strconv"
	"strings"
)

// A peer is the directory of the Node programs, with their packages installed. It is empty without -peer.
type peer string

// installPeers installs the packages that the chosen benchmarks need, unless they are there.
func (s settings) installPeers(ctx context.Context, progress io.Writer) (peer, error) {
	if !s.peer {
		return "", nil
	}
	dir := filepath.Join("bench", "peer")
	if _, err := os.Stat(filepath.Join(dir, "peer.mjs")); err != nil {
		return "", errors.New("-peer works from the root of the checkout")
	}
	if len(s.only) > 0 {
		if err := install(ctx, progress, dir, "better-sqlite3/build/Release/better_sqlite3.node"); err != nil {
			return "", fmt.Errorf("%w (it compiles SQLite; if it cannot get Node's headers, set npm_config_nodedir to Node's prefix)", err)
		}
	}
	if !slices.ContainsFunc(s.loads, func(l load) bool { return l.name == powerSyncLoad }) {
		return peer(dir), nil
	}
	return peer(dir), install(ctx, progress, filepath.Join(dir, "powersync"), "@powersync/node/package.json", "--ignore-scripts", "--legacy-peer-deps")
}

// install runs npm in dir, unless its node_modules has the file that is named by product.
func install(ctx context.Context, progress io.Writer, dir, product string, flags ...string) error {
	if _, err := os.Stat(filepath.Join(dir, "node_modules", product)); err == nil {
		return nil
	}
	npm := exec.CommandContext(ctx, "npm", append([]string{"install", "--no-audit", "--no-fund", "--no-package-lock"}, flags...)...)
	npm.Dir, npm.Stdout, npm.Stderr = dir, progress, progress
	if err := npm.Run(); err != nil {
		return fmt.Errorf("npm install in %s: %w", dir, err)
	}
	return nil
}

// firstSync measures PowerSync's own client, which checks its rows.
func (p peer) firstSync(ctx context.Context, url, path string, d dataset) (m measurement, err error) {
	node := exec.CommandContext(ctx, "node", filepath.Join(string(p), "powersync", "sync.mjs"), url, path, strconv.Itoa(int(d)))
	if err := decodeOutput(node, &m); err != nil {
		return m, fmt.Errorf("PowerSync's client, which needs Node 22 or later: %w", err)
	}
	return m, nil
}

// run measures TanStack DB as apps use it, and at its best.
func (p peer) run(ctx context.Context, s settings, record recorder) error {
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
