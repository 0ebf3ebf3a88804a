package generation

import "github.com/claimcache/claimcache/source"

// A Fingerprint says what is being copied. Each has its own head.
type Fingerprint struct {
	Collection    string      `db:"collection"`
	Scope         string      `db:"scope"`
	Identity      string      `db:"identity"`
	Mode          source.Mode `db:"mode"`
	SchemaVersion int         `db:"schema_version"`
}
