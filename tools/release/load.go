package release

import (
	"errors"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

// load returns the promises of the module in dir. released is as for [promisesOf].
func load(dir string, released []string) ([]string, error) {
	loaded, err := packages.Load(&packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedTypes | packages.NeedModule}, "./...")
	if err != nil {
		return nil, err
	}
	if packages.PrintErrors(loaded) > 0 || len(loaded) == 0 {
		return nil, errors.New("the module does not build")
	}
	var all []*types.Package
	for _, p := range loaded {
		all = append(all, p.Types)
	}
	return promisesOf(loaded[0].Module.Path, all, released), nil
}

// subject returns the name that a promise is about.
func subject(promise string) string {
	name, _, _ := strings.Cut(promise, " ")
	return name
}

// without returns the promises of all that are not among these, sorted.
func without(all, these []string) []string {
	rest := slices.Compact(slices.Sorted(slices.Values(all)))
	return slices.DeleteFunc(rest, func(line string) bool { return slices.Contains(these, line) })
}

// unannounced returns the broken promises whose names the changelog's unreleased section does not quote.
func unannounced(broken []string, changelog string) []string {
	_, unreleased, _ := strings.Cut(changelog, "\n## Unreleased")
	unreleased, _, _ = strings.Cut(unreleased, "\n## ")
	return slices.DeleteFunc(slices.Clone(broken), func(promise string) bool {
		name := subject(promise)
		return strings.Contains(unreleased, "`"+name[strings.LastIndex(name, "/")+1:]+"`")
	})
}
