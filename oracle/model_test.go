package oracle

// The values that all models speak in. Like every model, they know nothing of the engine.

import (
	"cmp"
	"maps"
)

// Histories tell time in milliseconds. They begin at epoch, and a claim lasts for lifetime.
const epoch, lifetime = 1000, 100

// peerLifetime is that of a claim which must outlast its history.
const peerLifetime = 60_000

// stamps are rows by key. A row's stamp tells which write it came from.
type stamps map[string]string

var keys = []string{"a", "b", "c", "d"}

func stamped(stamp string, keys ...string) stamps {
	s := stamps{}
	for _, key := range keys {
		s[key] = stamp
	}
	return s
}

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

func (i interval) compare(other interval) int {
	return cmp.Or(cmp.Compare(i.Acquired, other.Acquired), cmp.Compare(i.Expiry, other.Expiry))
}

// A stored is all that the file has of one generation.
type stored struct {
	Number   int // in order of creation, from 1
	Role     string
	Contents contents
	Indexed  bool
	Staging  bool
	Term     int
	Leader   interval   // the leader's claim, or zero
	Claims   []interval // in order; expired ones too, until they are swept
}
