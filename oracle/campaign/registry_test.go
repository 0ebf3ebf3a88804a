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
	var code []byte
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
		code = append(code, text...)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	quoted := func(text string) bool { return bytes.Contains(code, []byte(strconv.Quote(text))) }
	unused := slices.DeleteFunc(campaign.Registered(), func(name string) bool {
		// A family of properties may join one prefix to each member's name.
		family, member, _ := strings.Cut(name, ".")
		return quoted(name) || quoted(family+".") && quoted(member)
	})
	if len(unused) > 0 {
		t.Errorf("the properties folder lists %q, which no Go file names", unused)
	}
}
