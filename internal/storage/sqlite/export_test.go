package sqlite

import (
	"cmp"
	"context"

	modernc "modernc.org/sqlite"
)

// OpenLater is Open in a release that has these formats after ours.
func OpenLater(ctx context.Context, path string, config Config, later ...string) (*DB, error) {
	if config.Connector == nil {
		config.Connector = modernc.NewConnector
	}
	config.BusyTimeout = cmp.Or(config.BusyTimeout, defaultBusyTimeout)
	db := &DB{config: config, closed: make(chan struct{})}
	db.writer, db.readers = newPool(1, db.openWriter), newPool(readConnections, db.openReader)
	if err := db.openAs(ctx, path, append(formats(), later...)); err != nil {
		_ = db.Close()
		return nil, err
	}
	return db, nil
}

// Disconnect leaves db as cancelled reads and failed writes do.
func (db *DB) Disconnect() { db.disconnect() }
