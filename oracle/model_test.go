package oracle

// The values that all models speak in. Like every model, they know nothing of the engine.

import "maps"

// stamps are rows by key. A row's stamp tells which write it came from.
type stamps map[string]string

// contents are what a generation has stored.
type contents struct {
	Rows            stamps
	Token, Metadata string
	Version         int
	Evidence        string
}

func (c contents) equal(other contents) bool {
	return maps.Equal(c.Rows, other.Rows) && c.Token == other.Token && c.Metadata == other.Metadata &&
		c.Version == other.Version && c.Evidence == other.Evidence
}

// An interval is the time for which a claim holds: [Acquired, Expiry).
type interval struct{ Acquired, Expiry int }

func (i interval) live(now int) bool { return now < i.Expiry }
