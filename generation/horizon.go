package generation

// A Horizon is a Postgres snapshot: the transactions whose effects a copy holds
// without having seen them arrive.
type Horizon struct {
	Min        uint64   `json:"min"`                   // every ID below it is held
	Max        uint64   `json:"max"`                   // none from here on is
	InProgress []uint64 `json:"in_progress,omitempty"` // nor these between the two
}
