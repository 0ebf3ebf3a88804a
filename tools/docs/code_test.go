package docs

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// A compiler type-checks against the module's packages, and all that they import.
type compiler struct {
	files    *token.FileSet
	importer types.Importer
	public   []string // the import paths that a program can use
	preamble *ast.File
	imports  string // the preamble's, as source
}

func newCompiler(t *testing.T) *compiler {
	t.Helper()
	const preamble = "testdata/preamble.go"
	c := &compiler{files: token.NewFileSet()}
	var err error
	if c.preamble, err = parser.ParseFile(c.files, preamble, nil, 0); err != nil {
		t.Fatal(err)
	}
	for _, spec := range c.preamble.Imports {
		c.imports += "import " + spec.Path.Value + "\n"
	}

	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-export", "-f",
		"{{.ImportPath}}\t{{.Export}}\t{{if and .Module .Module.Main}}{{.Dir}}{{end}}",
		"./authority/...", "./cache/...", "./claim", "./generation", "./mutate/...", "./notice", "./query/...", "./resume",
		"./source/...", "./oracle/campaign", "net/http/httptest", "os/signal")
	list.Dir, list.Stderr = root, t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		path, export, dir := fields[0], fields[1], fields[2]
		exports[path] = export
		if dir != "" && !strings.Contains(path, "/internal/") {
			c.public = append(c.public, path)
		}
	}
	c.importer = importer.ForCompiler(c.files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	return c
}

// compile returns the errors in the Go blocks of p.
func (c *compiler) compile(p page) (faults []string) {
	fragments := []*ast.File{c.preamble}
	for _, b := range p.blocks {
		file, alone, err := c.parse(p.path, b)
		switch {
		case err != nil:
			faults = append(faults, err.Error())
		case alone:
			faults = append(faults, c.check([]*ast.File{file}, func(string) bool { return false })...)
		default:
			fragments = append(fragments, file)
		}
	}
	unused := regexp.MustCompile(`declared and not used|imported and not used`)
	return append(faults, c.check(fragments, unused.MatchString)...)
}

// parse makes a file of a block, with the page's own line numbers.
func (c *compiler) parse(path string, b block) (file *ast.File, alone bool, err error) {
	wrap := func(before, after string) (*ast.File, error) {
		return parser.ParseFile(c.files, "", fmt.Sprintf("%s\n//line %s:%d\n%s%s", before, path, b.line, b.code, after), 0)
	}
	const clause = "package manual\n"
	switch {
	case regexp.MustCompile(`(?m)^package `).MatchString(b.code):
		file, err = wrap("", "")
		return file, true, err
	case regexp.MustCompile(`(?m)^import `).MatchString(b.code):
		file, err = wrap(clause, "")
		return file, true, err
	}
	if file, err = wrap(clause+c.imports, ""); err != nil {
		file, err = wrap(clause+c.imports+"func _() error {", "return nil }")
	}
	return file, false, err
}

func (c *compiler) check(files []*ast.File, excused func(message string) bool) (faults []string) {
	config := types.Config{Importer: c.importer, Error: func(err error) {
		if !excused(err.Error()) {
			faults = append(faults, err.Error())
		}
	}}
	_, _ = config.Check("manual", c.files, files, nil) // Error has had them all
	return faults
}

func TestCode(t *testing.T) {
	c, pages := newCompiler(t), manual(t)
	api := c.api(t)

	t.Run("every Go block compiles", func(t *testing.T) {
		blocks := 0
		for _, p := range pages {
			blocks += len(p.blocks)
			expect(t, c.compile(p))
		}
		if t.Logf("%d blocks", blocks); blocks == 0 {
			t.Error("no block was found")
		}
	})
	t.Run("a wrong block is caught", func(t *testing.T) {
		for code, want := range map[string]string{
			`err = run.Sync(ctx)`:                     `^x.md:4: run.Sync undefined`,
			`n := todos.Count(ctx, query.All())`:      `^x.md:4: assignment mismatch`,
			"db.Close()\nfor range 3 { … }":           `^x.md:5: illegal character`,
			`var shape = electric.Shape{Tabel: "t"}`:  `^x.md:4: unknown field Tabel`,
			"package main\nfunc main() { _ = ctx }":   `^x.md:5: undefined: ctx`,
			"import \"os\"\nfunc unrelated() {}":      `^x.md:4: "os" imported and not used`,
			`cache.View[Todo](electric.Shape{}).Find`: `^x.md:4: .*does not implement cache.Readable`,
		} {
			faults := c.compile(parsePage("x.md", []byte("# X\n\n```go\n"+code+"\n```\n")))
			expect(t, faults[:min(1, len(faults))], want)
		}
	})
	t.Run("every quoted name exists", func(t *testing.T) {
		for _, p := range pages {
			expect(t, api.unknownNames(p))
		}
	})
	t.Run("a wrong name is caught", func(t *testing.T) {
		p := parsePage("x.md", []byte("`cache.Open` `*cache.Gone` `Run.Status` `Run.Gone(ctx)` `cache.Status.Gone` `http.Gone` `cache.db`"))
		expect(t, api.unknownNames(p), `cache\.Gone`, `Run\.Gone`, `cache\.Status\.Gone`)
	})
	t.Run("every error is explained", func(t *testing.T) {
		text, err := os.ReadFile(root + "/docs/reference/errors.md")
		if err != nil {
			t.Fatal(err)
		}
		expect(t, api.unexplainedErrors(string(text)))
		without := strings.NewReplacer("`cache.ErrClosed`", "", "`*source.HTTPError`", "").Replace(string(text))
		expect(t, api.unexplainedErrors(without), `cache\.ErrClosed`, `source\.HTTPError`)
	})
}
