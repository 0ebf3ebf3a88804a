package release

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	// The module has the packages m/internal/deep and m/lib, with a form feed between them.
	module = `package deep
type Failure struct { Code int; Cause Cause }
func (f *Failure) Temporary() bool { return false }
type Cause struct { Text string }
type Hook interface { Call() }
type Settings struct { Level int }
func Helper() {}
` + "\f" + `package lib
import "m/internal/deep"
var _ deep.Settings
const Limit = 10
const First Kind = iota
var Default Kind
type Kind uint8
type Failure = deep.Failure
type Hook = deep.Hook
type Option func(*deep.Settings)
type base struct { ID int }
func (base) Name() string { return "" }
type Row struct { base; Key string ` + "`json:\"key\"`" + `; secret int }
func (r Row) Size() int { return 0 }
func (r *Row) Grow(by int) {}
func (*Row) seal() {}
type Source interface { Open() error }
type Readable interface { seal(); Size() int }
type Number interface { ~int | ~int64 }
type List[T any] struct{}
func (List[T]) At(int) (t T) { return }
func Open(path string, options ...Option) (rows <-chan Row, err error) { return }
func Sum[N Number](n N, more map[string][2]byte) {}
`
)

type imported map[string]*types.Package

func (i imported) Import(path string) (*types.Package, error) { return i[path], nil }

func promises(t *testing.T, text string, released ...string) []string {
	t.Helper()
	files, known := token.NewFileSet(), imported{}
	var all []*types.Package
	for i, source := range strings.Split(text, "\f") {
		path := []string{"m/internal/deep", "m/lib", "m/outer"}[i]
		file, err := parser.ParseFile(files, path, source, 0)
		if err == nil {
			known[path], err = (&types.Config{Importer: known}).Check(path, files, []*ast.File{file}, nil)
		}
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, known[path])
	}
	return promisesOf("m", all, released)
}

// compare judges the module after some replacements.
func compare(t *testing.T, replacements ...string) (added, broken []string) {
	t.Helper()
	changed := strings.NewReplacer(replacements...).Replace(module)
	if changed == module {
		t.Fatalf("%q changes nothing", replacements)
	}
	released := promises(t, module)
	present := promises(t, changed, released...)
	return without(present, released), without(released, present)
}

func TestATypeMayMoveIfItLeavesAnAlias(t *testing.T) {
	const before = "package deep\fpackage lib\fpackage outer\ntype Span struct { Name string }\nfunc Start() (s Span) { return }"
	const after = "package deep\fpackage lib\ntype Trace struct { Name string }\fpackage outer\nimport \"m/lib\"\n" +
		"type Span = lib.Trace\nfunc Start() (s lib.Trace) { return }"
	released := promises(t, before)
	for text, want := range map[string]int{
		after: 0,
		strings.Replace(after, "Name string", "Name int", 1): 1,
		strings.Replace(after, "Span = lib", "Span lib", 1):  1, // Start no longer returns a Span
	} {
		if broken := without(released, promises(t, text, released...)); len(broken) != want {
			t.Errorf("%q broke %q", text, broken)
		}
	}
}

func TestEachKindOfBreakIsCaught(t *testing.T) {
	for name, c := range map[string]struct{ old, changed, broken string }{
		"a function goes":                     {"func Open(", "func open(", "lib.Open"},
		"a parameter changes":                 {"path string", "path []byte", "lib.Open"},
		"a parameter is no longer variadic":   {"...Option", "[]Option", "lib.Open"},
		"a result is added":                   {"by int) {}", "by int) error { return nil }", "lib.Row.Grow"},
		"a channel turns round":               {"<-chan Row", "chan<- Row", "lib.Open"},
		"an array grows":                      {"[2]byte", "[3]byte", "lib.Sum"},
		"a constant's value changes":          {"Limit = 10", "Limit = 11", "lib.Limit"},
		"a constant gets a type":              {"Limit = 10", "Limit int = 10", "lib.Limit"},
		"an enumeration shifts":               {"= iota", "= iota + 1", "lib.First"},
		"a variable's type changes":           {"Default Kind", "Default int", "lib.Default"},
		"an underlying type changes":          {"Kind uint8", "Kind int", "lib.Kind"},
		"a field goes":                        {"Key string", "key string", "lib.Row.Key"},
		"a field's type changes":              {"Key string", "Key int", "lib.Row.Key"},
		"a field's JSON name changes":         {`"key"`, `"id"`, "lib.Row.Key json"},
		"a promoted field goes":               {"{ ID int }", "{}", "lib.Row.ID"},
		"a promoted method goes":              {") Name()", ") name()", "lib.Row.Name"},
		"a struct cannot be compared":         {"secret int", "secret []int", "lib.Row is comparable"},
		"a method goes":                       {") Grow(", ") grow(", "lib.Row.Grow"},
		"a method needs a pointer":            {"(r Row) Size", "(r *Row) Size", "lib.Row.Size needs no pointer"},
		"an interface gains a method":         {"Open() error }", "Open() error; Close() }", "lib.Source needs"},
		"an interface is sealed":              {"Open() error }", "Open() error; seal() }", "lib.Source needs"},
		"an interface's method changes":       {"Open() error }", "Open() }", "lib.Source.Open"},
		"a sealed interface loses a type":     {"func (*Row) seal() {}", "", "lib.Readable is implemented"},
		"a constraint narrows":                {"~int | ~int64", "~int", "lib.Number"},
		"a type parameter narrows":            {"List[T any]", "List[T comparable]", "lib.List type"},
		"a generic method changes":            {"(t T)", "(t *T)", "lib.List.At"},
		"an alias loses a field":              {"Code int;", "", "lib.Failure.Code"},
		"an alias loses a method":             {"Temporary", "temporary", "lib.Failure.Temporary"},
		"an aliased interface gains a method": {"Call() }", "Call(); Undo() }", "lib.Hook needs"},
		"a type behind an alias changes":      {"Text string", "Text int", "internal/deep.Cause.Text"},
		"a package becomes a program":         {"package lib", "package main", "lib.Row"},
	} {
		_, broken := compare(t, c.old, c.changed)
		if !slices.ContainsFunc(broken, func(line string) bool { return strings.HasPrefix(line, c.broken) }) {
			t.Errorf("%s: got %q", name, broken)
		}
	}
}

func TestWhatBreaksNobodyPasses(t *testing.T) {
	for name, c := range map[string]struct {
		replacements []string
		added        int
	}{
		"a function is added":               {[]string{"const Limit", "func More() {}\nconst Limit"}, 1},
		"a field is added":                  {[]string{"secret int", "secret, More int"}, 1},
		"a sealed interface gains a method": {[]string{"seal(); ", "seal(); Grow(int); "}, 1},
		"a method needs no pointer":         {[]string{"(r *Row) Grow", "(r Row) Grow"}, 1},
		"parameters are renamed":            {[]string{"path string", "file string", "[N Number](n N", "[M Number](n M"}, 0},
		"a type is spelt another way":       {[]string{"byte", "uint8", "T any", "T interface{}"}, 0},
		"internals change":                  {[]string{"Helper", "Other", "Level int", "Depth int", "Settings", "Config", "secret", "hush"}, 0},
		"an alias becomes the definition":   {[]string{"Hook = deep.Hook", "Hook interface { Call() }"}, 0},
	} {
		if added, broken := compare(t, c.replacements...); len(broken) > 0 || len(added) != c.added {
			t.Errorf("%s: got %q and %q", name, added, broken)
		}
	}
}

func TestAModuleIsLoadedFromItsDirectory(t *testing.T) {
	deep, lib, _ := strings.Cut(module, "\f")
	dir := t.TempDir()
	for name, text := range map[string]string{"go.mod": "module m\ngo 1.26\n", "internal/deep/deep.go": deep, "lib/lib.go": lib} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := load(dir, nil); err != nil || !slices.Equal(got, promises(t, module)) {
		t.Errorf("got %q and %v", got, err)
	}
}
