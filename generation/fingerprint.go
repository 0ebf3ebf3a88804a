package generation

// A Mode says how much of a data set a generation copies.
type Mode string

const (
	// Eager copies the whole data set.
	Eager Mode = "eager"
	// OnDemand copies only the subsets that queries ask for.
	OnDemand Mode = "on demand"
	// Progressive serves subsets at once, and copies the whole set behind them.
	Progressive Mode = "progressive"
)

// A Fingerprint says what is being copied. Each has its own head.
type Fingerprint struct {
	Collection    string `json:"collection" db:"collection"`
	Scope         string `json:"scope" db:"scope"`
	Identity      string `json:"source" db:"identity"`
	Mode          Mode   `json:"mode" db:"mode"`
	SchemaVersion int    `json:"schema_version" db:"schema_version"`
}
