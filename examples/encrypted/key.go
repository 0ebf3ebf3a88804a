package main

import (
	"crypto/rand"
	"database/sql/driver"
	"encoding/hex"
	"errors"
	"net/url"
	"runtime"
	"strings"

	ncruces "github.com/ncruces/go-sqlite3/driver"
	"github.com/ncruces/go-sqlite3/vfs"
	"github.com/ncruces/go-sqlite3/vfs/adiantum"

	"github.com/claimcache/claimcache/cache"
)

// errWrongKey is not [cache.ErrDamaged], so that a mistaken key never leads to a rebuild.
var errWrongKey = errors.New("the key is wrong, or the file is not an encrypted cache file")

// encrypted returns the option that encrypts a cache file, its WAL and its backups. It
// registers a VFS for the life of the process, so call it once for each key.
func encrypted(key [32]byte) cache.OpenOption { return cache.Connector(connect(key)) }

func connect(key [32]byte) func(dsn string) (driver.Connector, error) {
	name := "encrypted-" + rand.Text()
	vfs.Register(name, keyed{adiantum.Wrap(vfs.Find(""), nil).(vfs.VFSFilename), key})
	return func(dsn string) (driver.Connector, error) {
		uri, err := url.Parse(dsn)
		if err != nil {
			return nil, err
		}
		params := uri.Query()
		params.Set("vfs", name)
		if runtime.GOOS != "windows" {
			params.Set("modeof", uri.Path) // or the WAL is readable by all
		}
		// The driver would wait a minute for a lock, where the engine does its own waiting.
		params["_pragma"] = append([]string{"busy_timeout(0)"}, params["_pragma"]...)
		params.Set("_timefmt", "sqlite")                               // so that text which looks like a time stays text
		uri.RawQuery = strings.ReplaceAll(params.Encode(), "+", "%20") // SQLite reads + as itself
		inner, err := new(ncruces.SQLite).OpenConnector(uri.String())
		return connector{inner}, err
	}
}

// keyed gives its key to every database that it opens. A key in the DSN would not reach
// the copy that a backup writes.
type keyed struct {
	vfs.VFSFilename
	key [32]byte
}

func (k keyed) OpenFilename(name *vfs.Filename, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	file, granted, err := k.VFSFilename.OpenFilename(name, flags)
	if err != nil || flags&vfs.OPEN_MAIN_DB == 0 {
		return file, granted, err
	}
	if _, err := file.(vfs.FilePragma).Pragma("hexkey", hex.EncodeToString(k.key[:])); err != nil {
		return nil, granted, errors.Join(err, file.Close())
	}
	return file, granted, nil
}
