package dbpath

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestAnIdentityStaysWithItsFileAndIsNotCopied(t *testing.T) {
	dir := t.TempDir()
	original, copied, renamed := filepath.Join(dir, "a"), filepath.Join(dir, "b"), filepath.Join(dir, "c")
	if err := errors.Join(os.WriteFile(original, nil, 0o600), os.WriteFile(copied, nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	identity := Identity(original)
	if Identity(copied) == identity {
		t.Error("a copy has the same identity")
	}
	if err := os.WriteFile(original, []byte("rows"), 0o600); err != nil || Identity(original) != identity {
		t.Errorf("writing has changed the identity: %v", err)
	}
	if _, known := birth(original); !known {
		t.Skip("this file system does not say when a file was created")
	}
	if err := os.Rename(original, renamed); err != nil || Identity(renamed) != identity {
		t.Errorf("renaming has changed the identity: %v", err)
	}
}
