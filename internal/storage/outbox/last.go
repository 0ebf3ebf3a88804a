package outbox

// LastLive returns the newest mutation up to limit whose effects some generation shows, or 0.
func (b Box) LastLive(limit int64) (id int64, err error) {
	_, err = b.tx.Get(&id, `SELECT coalesce(max(id), 0) FROM mutations WHERE outbox = ? AND `+live+` AND NOT void AND id <= ?`, b.ID, limit)
	return id, err
}
