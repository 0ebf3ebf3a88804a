package history

import (
	"flag"
	"os"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the exports in testdata")

// The files are the ones that docs/internals/faults.md gives Elle's verdicts on.
func TestElleExport(t *testing.T) {
	t.Parallel()
	torn := good()
	tear(&torn)
	for path, h := range map[string]History{"testdata/good.edn": good(), "testdata/torn.edn": torn} {
		got := Elle(h)
		if *update {
			if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if want, err := os.ReadFile(path); err != nil || got != string(want) {
			t.Errorf("%s (%v) is not the export; run Elle on the new one, and use -update:\n%s", path, err, got)
		}
	}
}
