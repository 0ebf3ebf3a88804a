package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/zero"
)

func (s *sourceFlags) zero(_ *cobra.Command, at string) (source.Source, error) {
	const like = "as in --key issues=id --key issue_labels=issue_id,label_id"
	if len(s.key) == 0 {
		return nil, errors.New("--zero needs the primary key of each table that the queries read, since the server does not tell: " + like)
	}
	server := zero.Server{URL: at, UserID: s.user, Keys: map[string][]string{}}
	for _, text := range s.key {
		table, columns, found := strings.Cut(text, "=")
		if !found || server.Keys[table] != nil {
			return nil, fmt.Errorf("with --zero, give each table one --key TABLE=COLUMNS, %s", like)
		}
		server.Keys[table] = strings.Split(columns, ",")
	}
	for _, text := range s.queries {
		name, args := namedValue(text)
		server.Queries = append(server.Queries, zero.Query{Name: name, Args: args})
	}
	return server, nil
}
