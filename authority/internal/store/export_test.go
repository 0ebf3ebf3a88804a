package store

import "context"

// OpenLater is Open in a release that has these formats after ours.
func OpenLater(ctx context.Context, backend Backend, later ...string) (*DB, error) {
	return openAs(ctx, backend, nil, append(formats(), later...))
}
