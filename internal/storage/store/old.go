package store

import (
	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/tableset"
)

// logOldBytes is the most of old rows that the change log keeps for one version.
const logOldBytes = 256 << 10

// LogOld has the generation's later commits log the old values of their rows. That makes each
// write more, so it waits for the first reader that needs them.
func LogOld(a admit.Admission) error {
	_, err := a.Exec(`UPDATE positions SET logs_old = 1 WHERE physical_id = ?`, a.PhysicalID())
	return err
}

// oldText returns the confirmed rows that a batch is about to change, or nil if they are not logged.
func (v View) oldText(b *change.Batch) ([]byte, error) {
	if !v.LogsOld || len(b.Changes()) == 0 {
		return nil, nil
	}
	text := []byte{'['}
	for _, c := range b.Changes() {
		value, err := v.Rows.set.Get(c.Table, c.Key)
		if err != nil || len(text)+len(value) > logOldBytes {
			return nil, err
		}
		if value == nil {
			value = []byte("null")
		}
		text, _ = jsontext.AppendQuote(append(text, '['), c.Table) // names have been checked to be UTF-8
		text, _ = jsontext.AppendQuote(append(text, ','), c.Key)
		text = append(append(append(text, ','), value...), "],"...)
	}
	text[len(text)-1] = ']'
	return text, nil
}

func (v View) logOld(version int64, text []byte) error {
	if text == nil {
		return nil
	}
	_, err := v.Rows.a.Exec(`UPDATE changes SET old = ? WHERE physical_id = ? AND slot = ?`, string(text), v.Rows.a.PhysicalID(), version%logVersions)
	return err
}

// Old returns the confirmed values that some rows of a table had at a version, with nil for a row
// that was not there. Every other row has the value now that it had then. known is false if the
// change log cannot tell.
func (v View) Old(table string, version int64) (rows map[string][]byte, known bool, err error) {
	rows, known = map[string][]byte{}, v.Version-version <= logVersions
	for later := v.Version; later > version && known && err == nil; later-- { // so that the earliest value stays
		known = false
		err = v.Rows.a.Each(`SELECT iif(local IS version OR keys = '{}', '[]', old) FROM changes WHERE physical_id = ? AND slot = ? AND version = ?`,
			[]any{v.Rows.a.PhysicalID(), later % logVersions, later}, func(row sqlite.Row) error {
				var text []byte
				err := row.Scan(&text)
				known = text != nil
				readOld(rows, table, text)
				return err
			})
	}
	return rows, known, err
}

func readOld(into map[string][]byte, table string, text []byte) {
	for _, entry := range gjson.ParseBytes(text).ForEach {
		switch parts := entry.Array(); {
		case len(parts) != 3 || parts[0].Str != table:
		case parts[2].Type == gjson.Null:
			into[parts[1].Str] = nil
		default:
			into[parts[1].Str] = []byte(parts[2].Raw)
		}
	}
}

// Pending reports whether a row is shown as pending mutations leave it, and not as it is confirmed.
func (r Rows) Pending(table, key string) (bool, error) {
	if r.overlay == 0 {
		return false, nil
	}
	value, err := r.beside(r.overlay).Get(table, key)
	return value != nil, err
}

// EachPending calls fn with each such row of a table. The value of one that they delete is nil.
func (r Rows) EachPending(table string, fn func(key string, value []byte)) error {
	if r.overlay == 0 {
		return nil
	}
	return r.beside(r.overlay).Each(func(row Stored) error {
		switch {
		case row.Table != table:
		case string(row.Value) == tableset.Tombstone:
			fn(row.Key, nil)
		default:
			fn(row.Key, row.Value)
		}
		return nil
	})
}
