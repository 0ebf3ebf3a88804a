package trailbase

import (
	"context"
	"net/http"
	"net/url"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/base/retry"
)

// withoutHiddenColumns drops the tests for null on columns that records do not show, which are null
// to the cache. The server does not check those names. It fails on an unknown column, and tests
// one that the API excludes.
func (c *conn) withoutHiddenColumns(ctx context.Context, wanted condition) (condition, error) {
	if !wanted.testsNull() {
		return wanted, nil
	}
	shown := map[string]bool{}
	_, err := c.page(ctx, url.Values{"limit": {"1"}}, func(r record) error {
		for column := range gjson.ParseBytes(r.row).Map() {
			shown[column] = true
		}
		return nil
	})
	return wanted.without(func(test condition) bool { return test.op == is && !shown[test.column] }), err
}

// withoutJSONColumns drops the conditions on columns that have a JSON schema, or may have one. The
// server lists their values and compares their text, so a condition on one would miss rows.
func (c *conn) withoutJSONColumns(ctx context.Context, wanted condition) (condition, error) {
	sendable := map[string]bool{}
	for _, column := range wanted.columns() {
		plain, err := c.holdsNoJSON(ctx, column)
		if err != nil {
			return condition{}, err
		}
		sendable[column] = plain
	}
	return wanted.without(func(test condition) bool { return !sendable[test.column] }), nil
}

// holdsNoJSON asks the records about a column, since the server does not show its schema to every reader.
func (c *conn) holdsNoJSON(ctx context.Context, column string) (bool, error) {
	if plain, known := c.plain[column]; known {
		return plain, nil
	}
	// A JSON string begins with a quote, which sorts before "#". So from there on, a value that is
	// listed as a string is plain text, and any other was parsed.
	value, found, err := c.textFrom(ctx, column, "#")
	switch {
	case retry.HasStatus(err, http.StatusBadRequest): // its type is not text
		c.plain[column] = true
		return true, nil
	case err != nil:
		return false, err
	case found:
		c.plain[column] = value == gjson.String
		return c.plain[column], nil
	}
	// Whatever text it has may be JSON strings. No JSON sorts before a tab.
	_, found, err = c.textFrom(ctx, column, "\t")
	return !found, err
}

// textFrom returns how the server lists one value of a column whose stored text is at least from.
func (c *conn) textFrom(ctx context.Context, column, from string) (value gjson.Type, found bool, err error) {
	params := condition{op: "$gte", column: column, value: from}.params("filter")
	params.Set("limit", "1")
	_, err = c.page(ctx, params, func(r record) error {
		value, found = gjson.GetBytes(r.row, gjson.Escape(column)).Type, true
		return nil
	})
	return value, found, err
}
