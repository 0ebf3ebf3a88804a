package backup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestTheWayWithoutHardLinksReplacesNothing(t *testing.T) {
	dir := t.TempDir()
	first, second, to := filepath.Join(dir, "first"), filepath.Join(dir, "second"), filepath.Join(dir, "to")
	if err := renameToNew(first, to); !errors.Is(err, fs.ErrNotExist) || Vacant(to) != nil {
		t.Fatalf("a failed move gave %v, and left %v", err, Vacant(to))
	}
	if err := errors.Join(os.WriteFile(first, []byte("1"), 0o600), os.WriteFile(second, []byte("2"), 0o600), renameToNew(first, to)); err != nil {
		t.Fatal(err)
	}
	err := renameToNew(second, to)
	if got, _ := os.ReadFile(to); !errors.Is(err, fs.ErrExist) || string(got) != "1" {
		t.Fatalf("a second move gave %v, and left %q", err, got)
	}
}
