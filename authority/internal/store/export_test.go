package store

import "context"

// OpenLater is Open in a release that has these formats after the first.
func OpenLater(ctx context.Context, backend Backend, later ...string) (*DB, error) {
	return openAs(ctx, backend, append(formats()[:1], later...))
}

// Ours returns the formats that this release has after the first.
func Ours() []string { return formats()[1:] }
