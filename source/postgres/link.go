package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/claimcache/claimcache/query"
)

const (
	scheme         = "postgres://"
	connectTimeout = 30 * time.Second
	// closeTimeout bounds each part of leaving a server that does not answer.
	closeTimeout = 5 * time.Second
	// lockTimeout is less than the second after which PostgreSQL looks for a deadlock.
	lockTimeout = "500ms"
)

type config = pgx.ConnConfig

var (
	// urlTail matches all that follows the host and port of a URL.
	urlTail = regexp.MustCompile(`(?s)^postgres(?:ql)?://[^/?#]*(.*)`)
	// textParameter matches those of a URL whose values may well have an @.
	textParameter = regexp.MustCompile(`[?&](user|host|dbname|options|application_name|\w*password|\w*file|ssl\w+)=[^&#]*`)
)

// strayPassword reports whether a URL's password has an unescaped /, ? or #. A part of that would be
// taken for the host or the database, which are stored.
func strayPassword(text string) bool {
	parts := urlTail.FindStringSubmatch(text)
	return parts != nil && strings.Contains(textParameter.ReplaceAllString(parts[1], ""), "@")
}

// strayWord matches the name of a setting that has the end of an unquoted password. The server would quote it in an error.
var strayWord = regexp.MustCompile(`[^\w.]`)

// parseURL returns the settings of a connection. Its errors do not quote the text, which may hold a password.
func parseURL(text string) (*config, error) {
	if text == "" {
		return nil, errors.New("the URL is empty")
	}
	c, err := pgx.ParseConfig(text)
	if unread, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot read a file that the URL names: %w", unread)
	}
	if err != nil || strayPassword(text) || slices.ContainsFunc(slices.Collect(maps.Keys(c.RuntimeParams)), strayWord.MatchString) {
		return nil, errors.New("the URL is not a valid connection string; write postgres://USER:PASSWORD@HOST:PORT/DATABASE, " +
			"and escape each of % / ? # @ in the password")
	}
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, connectTimeout)
	host, _ := os.Hostname() // without it, copies on other machines look like this one's
	set(c, map[string]string{
		// These decide how values are spelt, in the stream too.
		"client_encoding": "UTF8", "timezone": "UTC", "datestyle": "ISO, DMY", "intervalstyle": "iso_8601",
		"extra_float_digits": "1", "bytea_output": "hex",
		// The stream ignores row policies, so a query that one would narrow must fail instead.
		"row_security": "off",
		// A client that has frozen must lose its slot's connection and its locks.
		"wal_sender_timeout": "60s", "idle_in_transaction_session_timeout": "10min",

		"statement_timeout": "0", "idle_session_timeout": "0", "lock_timeout": "0", "jit": "off",
		"default_transaction_read_only": "off", "default_transaction_isolation": "read committed", "synchronous_commit": "local",
		"application_name": "claimcache on " + host,
	})
	return c, nil
}

func set(c *config, settings map[string]string) {
	maps.DeleteFunc(c.RuntimeParams, func(name, _ string) bool { return settings[strings.ToLower(name)] != "" })
	maps.Copy(c.RuntimeParams, settings)
}

// forReading returns the settings of the connection that reads the user's tables. It gives up on
// a lock before PostgreSQL looks for a deadlock, so that it is not a migration that fails. And
// the server ends it, with its locks, if the client stops taking rows over TCP, even though its stream lives.
func forReading(c *config) *config {
	c = c.Copy()
	set(c, map[string]string{"lock_timeout": lockTimeout, "tcp_user_timeout": "10min"})
	return c
}

// identity has the user, since another may read other rows, and what decides the meaning of a table's name.
func identity(c *config, tables []Table) string {
	params := url.Values{}
	for name, value := range c.RuntimeParams {
		if name = strings.ToLower(name); name == "options" || name == "search_path" || name == "role" {
			params.Set(name, value)
		}
	}
	server := url.URL{
		Scheme: "postgres", User: url.User(c.User), Host: net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port))),
		Path: "/" + cmp.Or(c.Database, c.User), RawQuery: params.Encode(),
	}
	var selected []string
	for _, t := range tables {
		part, _ := json.Marshal(struct { // it is valid, so it has JSON
			Columns []string     `json:"columns,omitempty"`
			Where   query.Filter `json:"where,omitzero"`
		}{slices.Sorted(slices.Values(t.Columns)), t.Where.Filter})
		selected = append(selected, t.Name+strings.TrimSuffix(string(part), "{}"))
	}
	slices.Sort(selected)
	return server.String() + " " + strings.Join(selected, ", ")
}

func serverOf(identity string) string {
	if server, _, _ := strings.Cut(identity, " "); strings.HasPrefix(server, scheme) {
		return server
	}
	return identity
}

// A link is a connection for SQL, which is opened when it is needed.
type link struct {
	config *config
	conn   *pgx.Conn
}

func (l *link) get(ctx context.Context) (*pgx.Conn, error) {
	if l.conn != nil && !l.conn.IsClosed() {
		return l.conn, nil
	}
	l.close()
	conn, err := pgx.ConnectConfig(ctx, l.config)
	switch {
	case hasCode(err, insufficientPrivilege):
		return nil, missing(connectError{err}.Error(), "GRANT CONNECT ON DATABASE %s TO %s",
			quote(cmp.Or(l.config.Database, l.config.User)), quote(l.config.User))
	case err != nil:
		return nil, permanentIf(connectError{err}, badLogin, noDatabase)
	}
	l.conn = conn
	return conn, nil
}

func (l *link) close() {
	if l.conn != nil {
		hangUp(l.conn.PgConn())
		l.conn = nil
	}
}
