package docs

import (
	"bytes"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/text"
)

const root = "../.."

// A page is what the tests need of one Markdown file.
type page struct {
	path     string // from the root
	blocks   []block
	spans    []string // of code, within the text
	links    []string
	headings []string
}

// A block is fenced Go code.
type block struct {
	line int
	code string
}

// manual returns every page.
func manual(t *testing.T) (pages []page) {
	t.Helper()
	files := os.DirFS(root)
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md", "examples/*/*.md", "tla/*.md"} {
		paths, err := fs.Glob(files, pattern)
		if err != nil || len(paths) == 0 {
			t.Fatalf("no page matches %s: %v", pattern, err)
		}
		for _, path := range paths {
			source, err := fs.ReadFile(files, path)
			if err != nil {
				t.Fatal(err)
			}
			pages = append(pages, parsePage(path, source))
		}
	}
	return pages
}

func parsePage(path string, source []byte) page {
	p := page{path: path}
	_ = ast.Walk(goldmark.DefaultParser().Parse(text.NewReader(source)), func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.FencedCodeBlock:
			if string(node.Language(source)) == "go" {
				fence := 1 + bytes.Count(source[:node.Info.Segment.Start], []byte("\n"))
				p.blocks = append(p.blocks, block{fence + 1, string(node.Lines().Value(source))})
			}
		case *ast.CodeSpan:
			if first, ok := node.FirstChild().(*ast.Text); ok {
				p.spans = append(p.spans, string(first.Value(source)))
			}
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Image:
			p.links = append(p.links, string(node.Destination))
		case *ast.Heading:
			p.headings = append(p.headings, string(node.Lines().Value(source)))
		}
		return ast.WalkContinue, nil
	})
	return p
}

// expect fails unless the faults match the patterns, one for one.
func expect(t *testing.T, faults []string, patterns ...string) {
	t.Helper()
	ok := len(faults) == len(patterns)
	for i := 0; ok && i < len(faults); i++ {
		ok = regexp.MustCompile(patterns[i]).MatchString(faults[i])
	}
	if !ok {
		t.Errorf("want the faults %q, got:\n%s", patterns, strings.Join(faults, "\n"))
	}
}
