package campaign_test

import (
	"bytes"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/oracle/campaign"
)

// A name that outlived its property would let ORACLE_PROPERTY skip everything and pass.
func TestEveryRegisteredNameIsUsed(t *testing.T) {
	t.Parallel()
	unused := campaign.Registered()
	module := os.DirFS("../..")
	err := fs.WalkDir(module, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == ".git" || entry.Name() == "node_modules"):
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go"):
			return nil
		}
		text, err := fs.ReadFile(module, path)
		unused = slices.DeleteFunc(unused, func(name string) bool { return bytes.Contains(text, []byte(strconv.Quote(name))) })
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	if len(unused) > 0 {
		t.Errorf("the properties folder lists %q, which no Go file names", unused)
	}
}
