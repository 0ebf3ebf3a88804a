package layout

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/claimcache/claimcache"

// list returns the lines that go list prints, with this module's packages by their directories.
func list(t *testing.T, args ...string) []string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	command.Dir = "../.."
	out, err := command.Output()
	if err != nil {
		t.Fatalf("go list %q: %v", args, err)
	}
	return strings.Split(strings.TrimSpace(strings.ReplaceAll(string(out), module+"/", "./")), "\n")
}

// layers returns the row of each package in the architecture's table. A package that the table
// does not name has its parent's row.
func layers(t *testing.T) func(dir string) (row int, named string) {
	t.Helper()
	text, err := os.ReadFile("../../docs/internals/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	rows := map[string]int{}
	for i, cell := range regexp.MustCompile("(?m)^\\| (`[^|]*)\\|").FindAllStringSubmatch(string(text), -1) {
		for _, name := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(cell[1], -1) {
			if _, err := os.Stat("../../" + name[1]); err != nil {
				t.Errorf("the table names %s: %v", name[1], err)
			}
			rows["./"+name[1]] = i
		}
	}
	return func(dir string) (int, string) {
		for named := dir; named != "."; named = named[:strings.LastIndex(named, "/")] {
			if row, ok := rows[named]; ok {
				return row, named
			}
		}
		t.Errorf("%s is not in the table of docs/internals/architecture.md", dir)
		return 0, dir
	}
}

func TestAPackageImportsOnlyThoseAboveIt(t *testing.T) {
	layer := layers(t)
	for _, line := range list(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		names := strings.Fields(line)
		row, named := layer(names[0])
		for _, imported := range names[1:] {
			if !strings.HasPrefix(imported, "./") {
				continue
			}
			if its, itsName := layer(imported); its >= row && itsName != named {
				t.Errorf("%s imports %s, which is not above it", names[0], imported)
			}
		}
	}
}

func TestAProgramLinksOnlyWhatItAskedFor(t *testing.T) {
	unwanted := regexp.MustCompile(`^testing|rapid|goleak|porcupine|pgx|cobra|pflag|^\./(source/|authority|oracle)|^\./.*test$|sqltap`)
	for _, adapter := range []string{"", "electric", "postgres", "poll", "pushpull", "powersync", "trailbase", "rxdb", "zero"} {
		own := "./source/" + adapter
		linked := list(t, "-deps", "./cache", strings.TrimSuffix(own, "/"))
		if !slices.Contains(linked, "modernc.org/sqlite") {
			t.Fatalf("go list gave %q", linked)
		}
		for _, name := range linked {
			asked := adapter != "" && (name == own || strings.HasPrefix(name, own+"/internal/"))
			asked = asked || adapter == "postgres" && strings.Contains(name, "pgx")
			ofZero := strings.Contains(name, "websocket") || strings.HasSuffix(name, "/zerowire")
			if unwanted.MatchString(name) && !asked || ofZero && adapter != "zero" {
				t.Errorf("a program that imports cache and %s links %s", own, name)
			}
		}
	}
}

func TestAServerLinksNoWebSocketUnlessItServesZero(t *testing.T) {
	linksOne := func(server string) bool {
		return slices.ContainsFunc(list(t, "-deps", server), func(name string) bool { return strings.Contains(name, "websocket") })
	}
	if linksOne("./authority/postgres") || !linksOne("./authority/zero") {
		t.Error("only authority/zero should link a WebSocket library")
	}
}

// A table set runs SQL in any transaction. The store hands one out only under an admission.
func TestOnlyTheStoreReachesTableSets(t *testing.T) {
	var importers []string
	for _, line := range list(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		if names := strings.Fields(line); slices.Contains(names[1:], "./internal/storage/tableset") {
			importers = append(importers, names[0])
		}
	}
	if !slices.Equal(importers, []string{"./internal/storage/store"}) {
		t.Errorf("it is imported by %q", importers)
	}
}
