package store

import (
	"database/sql/driver"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/notice"
)

// The change log keeps this many versions, each with this many bytes of keys at most.
const (
	logVersions = 256
	logKeyBytes = 64 << 10
)

// keyList is changed keys by table. Nil, stored as NULL, stands for any key.
type keyList map[string][]string

func listKeys(changed []*change.Checked) keyList {
	keys, bytes := keyList{}, 0
	for _, c := range changed {
		if keys[c.Table] == nil {
			bytes += len(c.Table)
		}
		bytes += len(c.Key) + len(`"",`)
		if bytes > logKeyBytes {
			return nil
		}
		keys[c.Table] = append(keys[c.Table], c.Key)
	}
	return keys
}

func (l keyList) Value() (driver.Value, error) {
	if l == nil {
		return nil, nil
	}
	return jsonText(l)
}

func (l *keyList) Scan(src any) error {
	if src == nil {
		*l = nil // sqlx has made it an empty map, which would say that nothing changed
		return nil
	}
	return scanJSON(src, l)
}

// logChange adds a version to the change log.
func (v View) logChange(version int64, reset bool, keys keyList) error {
	_, err := v.Rows.a.Exec(`INSERT INTO changes (physical_id, slot, version, kind, keys) VALUES (?, ?, ?, iif(?, 'reset', 'commit'), ?)
		ON CONFLICT DO UPDATE SET version = excluded.version, kind = excluded.kind, keys = excluded.keys, old = NULL`,
		v.Rows.a.PhysicalID(), version%logVersions, version, reset, keys)
	return err
}

// Notices returns the notices after a version, oldest first. A reader that has fallen
// behind the log gets one reset instead.
func (v View) Notices(after int64) ([]notice.Notice, error) {
	if v.Version-after > logVersions {
		return []notice.Notice{{PhysicalID: v.Rows.a.PhysicalID(), Version: v.Version, Reset: true}}, nil
	}
	var notices []notice.Notice
	for version := after + 1; version <= v.Version; version++ {
		n, err := readNotice(v.Rows.a, version)
		if err != nil {
			return nil, err
		}
		notices = append(notices, n)
	}
	return notices, nil
}

func readNotice(a access, version int64) (notice.Notice, error) {
	entry := struct {
		Reset bool
		Keys  keyList
	}{Reset: true}
	_, err := a.Get(&entry, `SELECT kind = 'reset' AS reset, keys FROM changes WHERE physical_id = ? AND slot = ? AND version = ?`,
		a.PhysicalID(), version%logVersions, version)
	return notice.Notice{PhysicalID: a.PhysicalID(), Version: version, Reset: entry.Reset, Keys: entry.Keys}, err
}
