package pg

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

// Electric spells a value by a cast to text in a snapshot, and by the type's output function in
// the log. For bool and the types here those differ. row_to_json uses the output function.

// appendInet drops the mask of a single host, which only the cast writes.
func appendInet(dst, text []byte) ([]byte, error) {
	mask := "/32"
	if bytes.ContainsRune(text, ':') {
		mask = "/128"
	}
	return appendString(dst, bytes.TrimSuffix(text, []byte(mask)))
}

var xmlDeclaration = regexp.MustCompile(`^<\?xml\s+version\s*=\s*["']([^"']*)["']` +
	`(?:\s+encoding\s*=\s*["'][^"']*["'])?(?:\s+standalone\s*=\s*["'](yes|no)["'])?\s*\?>`)

// appendXML writes a declaration without its encoding, and not at all if it says nothing else.
// The cast leaves it as it was stored.
func appendXML(dst, text []byte) ([]byte, error) {
	parts := xmlDeclaration.FindSubmatch(text)
	if parts == nil {
		return appendString(dst, text)
	}
	version, standalone, rest := parts[1], parts[2], text[len(parts[0]):]
	switch {
	case standalone != nil:
		return appendString(dst, fmt.Appendf(nil, `<?xml version="%s" standalone="%s"?>%s`, version, standalone, rest))
	case string(version) != "1.0":
		return appendString(dst, fmt.Appendf(nil, `<?xml version="%s"?>%s`, version, rest))
	}
	return appendString(dst, bytes.TrimPrefix(rest, []byte("\n")))
}

// appendUnpadded is for a domain over char(n). Its snapshot has no padding, and the schema does
// not give the length.
func appendUnpadded(dst, text []byte) ([]byte, error) {
	return appendString(dst, bytes.TrimRight(text, " "))
}

// aliases has the names in SQL of the types whose names in the catalog differ.
var aliases = map[string]string{
	"boolean": "bool", "smallint": "int2", "int": "int4", "integer": "int4", "bigint": "int8", "real": "float4",
	"double precision": "float8", "decimal": "numeric", "char": "bpchar", "character": "bpchar",
}

// baseType reads the type under a domain, such as "boolean" or "int4[]".
func baseType(declared string) (name string, isArray bool) {
	name, isArray = strings.CutSuffix(strings.ToLower(declared), "[]")
	return cmp.Or(aliases[name], name), isArray
}

// CheckDomain fails if declaring a domain's base type would change nothing, as for a misspelt one.
func CheckDomain(domain, declared string) error {
	name, isArray := baseType(declared)
	if isArray || converter(name) != nil || name == "bpchar" {
		return nil
	}
	return fmt.Errorf("the domain %q is declared as %q, whose values are plain text; "+
		"declare only a domain over bool, a number, json, a timestamp, inet, xml, char or an array, without a length", domain, declared)
}

// resolve finds what c's type is made of, where the schema does not say.
func (c *Column) resolve(domains map[string]string) {
	// A column made by LIKE or CREATE TABLE AS, or of a partition, has no declared dimensions.
	// It shows under the name of its array type, which is its element's after an underscore.
	if element, found := strings.CutPrefix(c.Type, "_"); found && c.Dims == 0 && domains[c.Type] == "" {
		c.Type, c.Dims, c.undeclared = element, 1, true
	}
	if declared, found := domains[c.Type]; found {
		name, isArray := baseType(declared)
		c.Type, c.Domain = name, true
		if isArray {
			c.Dims++
		}
	}
}

// Spelling names the columns whose rows the first release would have written otherwise, or
// would be under other domains. Rows that were stored under another spelling must be loaded again.
func (s *Schema) Spelling() string {
	var columns []string
	for _, c := range s.Columns {
		if c.undeclared || c.Domain || c.Type == "inet" || c.Type == "xml" {
			columns = append(columns, fmt.Sprintf("%s %s %d", Quote(c.Name), c.Type, c.Dims))
		}
	}
	return strings.Join(columns, ",")
}
