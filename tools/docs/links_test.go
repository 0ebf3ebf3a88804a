package docs

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// anchor returns the fragment that GitHub gives a heading.
func anchor(heading string) string {
	return strings.ReplaceAll(regexp.MustCompile(`[^\pL\pN _-]`).ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
}

// brokenLinks returns the relative links of p that lead to no file, or to no heading of pages.
func brokenLinks(p page, pages []page) (faults []string) {
	for _, link := range p.links {
		if strings.Contains(link, "://") {
			continue
		}
		file, fragment, _ := strings.Cut(link, "#")
		target := p.path
		if file != "" {
			target = path.Join(path.Dir(p.path), file)
		}
		hasFragment := func(other page) bool {
			return other.path == target && slices.ContainsFunc(other.headings, func(h string) bool { return anchor(h) == fragment })
		}
		if _, err := os.Stat(path.Join(root, target)); err != nil {
			faults = append(faults, fmt.Sprintf("%s: %s leads to no file", p.path, link))
		} else if fragment != "" && !slices.ContainsFunc(pages, hasFragment) {
			faults = append(faults, fmt.Sprintf("%s: %s leads to no heading", p.path, link))
		}
	}
	return faults
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := manual(t)
	for _, p := range pages {
		expect(t, brokenLinks(p, pages))
	}
}

func TestABrokenLinkIsCaught(t *testing.T) {
	p := parsePage("docs/reference/errors.md", []byte("## A run's `life`\n\n[a](#a-runs-life) [b](../../go.mod) [c](#life) ![d](gone.svg) [e](../../README.md#a-runs-life)"))
	expect(t, brokenLinks(p, []page{p}), "#life leads to no heading", "gone.svg leads to no file", "README.md#a-runs-life leads to no heading")
}

func TestTheIndexLeadsToEveryPage(t *testing.T) {
	pages := manual(t)
	index := pages[slices.IndexFunc(pages, func(p page) bool { return p.path == "docs/README.md" })]
	for _, p := range pages {
		link, inManual := strings.CutPrefix(p.path, "docs/")
		if inManual && p.path != index.path && !slices.Contains(index.links, link) {
			t.Errorf("%s has no link to %s", index.path, p.path)
		}
	}
}
