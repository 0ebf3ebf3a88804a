package style

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// stateChangingHeaders returns where the headers of a file are that assign to more than plain variables.
func stateChangingHeaders(file *ast.File) (found []token.Pos) {
	for node := range ast.Preorder(file) {
		var header ast.Stmt
		switch node := node.(type) {
		case *ast.IfStmt:
			header = node.Init
		case *ast.SwitchStmt:
			header = node.Init
		case *ast.TypeSwitchStmt:
			header = node.Init
		}
		if slices.ContainsFunc(assigned(header), notAVariable) {
			found = append(found, header.Pos())
		}
	}
	return found
}

func assigned(s ast.Stmt) []ast.Expr {
	switch s := s.(type) {
	case *ast.AssignStmt:
		return s.Lhs
	case *ast.IncDecStmt:
		return []ast.Expr{s.X}
	}
	return nil
}

func notAVariable(e ast.Expr) bool {
	_, isName := ast.Unparen(e).(*ast.Ident)
	return !isName
}

func TestNoHeaderAssignsToAField(t *testing.T) {
	files, checked := token.NewFileSet(), 0
	err := filepath.WalkDir("../..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "testdata", "node_modules"}, entry.Name()):
			return filepath.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		checked++
		for _, at := range stateChangingHeaders(file) {
			t.Errorf("%s: give this assignment a line of its own", files.Position(at))
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("%d files were checked: %v", checked, err)
	}
}

func TestEachKindOfHeaderIsJudged(t *testing.T) {
	for code, want := range map[string]int{
		`if l.n = -1; ok {}`:                   1,
		`if l.n, err = f(); err != nil {}`:     1,
		`if ok {} else if l.n++; l.n > 1 {}`:   1,
		`switch m[k] += 1; {}`:                 1,
		`switch *p = 1; v.(type) {}`:           1,
		`go func() { if l.n = 1; ok {} }()`:    1,
		`if n, err := l.f(); err != nil {}`:    0,
		`if _, err = l.f(); err != nil {}`:     0,
		`l.n = 1; if l.n > 0 { l.n = 2 }`:      0,
		`for l.n = 0; l.n < 3; l.n++ { f() } `: 0,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func _() { "+code+" }", 0)
		if err != nil {
			t.Fatal(err)
		}
		if got := len(stateChangingHeaders(file)); got != want {
			t.Errorf("%s: found %d, want %d", code, got, want)
		}
	}
}
