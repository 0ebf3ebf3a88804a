package docs

import (
	"fmt"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// An api is the public packages, by name. Two may have the same one.
type api map[string][]*types.Package

func (c *compiler) api(t *testing.T) api {
	t.Helper()
	packages := api{}
	for _, path := range c.public {
		p, err := c.importer.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		packages[p.Name()] = append(packages[p.Name()], p)
	}
	return packages
}

// unknownNames returns the code spans of p that begin with one of our packages or types, as
// cache.Open and Run.Mutate do, and go on with a name that it lacks.
func (a api) unknownNames(p page) (faults []string) {
	dotted := regexp.MustCompile(`^\w+(\.[A-Z]\w*)+`)
	for _, span := range p.spans {
		names := strings.Split(dotted.FindString(strings.TrimPrefix(span, "*")), ".")
		var candidates []types.Object
		if packages, ok := a[names[0]]; ok {
			names = names[1:]
			for _, pkg := range packages {
				candidates = append(candidates, pkg.Scope().Lookup(names[0]))
			}
		} else {
			for _, pkg := range slices.Concat(slices.Collect(maps.Values(a))...) {
				if name, ok := pkg.Scope().Lookup(names[0]).(*types.TypeName); ok && name.Exported() {
					candidates = append(candidates, name)
				}
			}
		}
		if candidates != nil && !slices.ContainsFunc(candidates, func(o types.Object) bool { return has(o, names[1:]) }) {
			faults = append(faults, fmt.Sprintf("%s: there is no %s", p.path, span))
		}
	}
	return faults
}

// has reports whether o exists, and has this chain of fields and methods.
func has(o types.Object, members []string) bool {
	if o == nil || len(members) == 0 {
		return o != nil
	}
	member, _, _ := types.LookupFieldOrMethod(o.Type(), true, o.Pkg(), members[0])
	return has(member, members[1:])
}

// unexplainedErrors returns the exported errors that no row of a table in text names in its first cell.
func (a api) unexplainedErrors(text string) (faults []string) {
	isError := regexp.MustCompile(`^Err[A-Z]|^[A-Z]\w*Error$`)
	for _, pkg := range slices.Sorted(maps.Keys(a)) {
		owners := pkg
		if slices.Contains([]string{"claim", "generation", "notice", "resume"}, pkg) {
			owners += "|cache" // which has their errors under the same names
		}
		var names []string
		for _, p := range a[pkg] {
			names = append(names, p.Scope().Names()...)
		}
		for _, name := range names {
			row := fmt.Sprintf("(?m)^\\|[^|\n]*`\\*?(%s)\\.%s`", owners, name)
			if isError.MatchString(name) && !regexp.MustCompile(row).MatchString(text) {
				faults = append(faults, fmt.Sprintf("docs/reference/errors.md has no row for %s.%s", pkg, name))
			}
		}
	}
	return faults
}
