package sqlite

import "context"

// OpenLater is Open in a release that has these formats after the first.
func OpenLater(ctx context.Context, path string, config Config, later ...string) (*DB, error) {
	config.formats = append(formats()[:1], later...)
	return Open(ctx, path, config)
}

// Ours returns the formats that this release has after the first.
func Ours() []string { return formats()[1:] }

// Disconnect leaves db as cancelled reads and failed writes do.
func (db *DB) Disconnect() { db.disconnect() }
