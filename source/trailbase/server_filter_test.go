package trailbase_test

import (
	"encoding/base64"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A node is one level of filter[a][b]=value.
type node struct {
	value    string
	children map[string]*node
}

// where turns the filter parameters into SQL.
func (s *server) where(params url.Values) (clause string, args []any, err error) {
	root := &node{}
	for name, values := range params {
		path, isFilter := strings.CutPrefix(name, "filter[")
		if !isFilter {
			continue
		}
		at := root
		for step := range strings.SplitSeq(strings.TrimSuffix(path, "]"), "][") {
			if at.children == nil {
				at.children = map[string]*node{}
			}
			if at.children[step] == nil {
				at.children[step] = &node{}
			}
			at = at.children[step]
		}
		at.value = values[0]
	}
	if root.children == nil {
		return "TRUE", nil, nil
	}
	clause, err = s.clause(root, 0, &args)
	return clause, args, err
}

func (s *server) clause(n *node, depth int, args *[]any) (string, error) {
	if depth >= 5 {
		return "", badRequest("Invalid query")
	}
	names := slices.Sorted(maps.Keys(n.children))
	var operands []*node
	joiner := map[string]string{"$and": " AND ", "$or": " OR "}[names[0]]
	switch {
	case len(names) > 1:
		joiner = " AND "
		for _, name := range names {
			operands = append(operands, &node{children: map[string]*node{name: n.children[name]}})
		}
	case joiner != "":
		operands = slices.Collect(maps.Values(n.children[names[0]].children))
	default:
		return s.comparison(names[0], n.children[names[0]], args)
	}
	clauses := make([]string, len(operands))
	for i, operand := range operands {
		var err error
		if clauses[i], err = s.clause(operand, depth+1, args); err != nil {
			return "", err
		}
	}
	return "(" + strings.Join(clauses, joiner) + ")", nil
}

func (s *server) comparison(column string, n *node, args *[]any) (string, error) {
	if len(n.children) != 1 {
		return "", badRequest("the imitation takes one operator for a column")
	}
	op := slices.Collect(maps.Keys(n.children))[0]
	text := n.children[op].value
	if op == "$is" {
		// The column is not checked, so SQLite fails on an unknown one.
		return `t."` + column + `" IS ` + strings.Replace(text, "!", "NOT ", 1), nil
	}
	value, err := s.value(column, text)
	*args = append(*args, value)
	return `"` + column + `" ` + map[string]string{"$eq": "=", "$lt": "<", "$lte": "<=", "$gt": ">", "$gte": ">="}[op] + " ?", err
}

// value reads text as a number if it can, and only then fits it to the column.
func (s *server) value(column, text string) (any, error) {
	integer, notInteger := strconv.ParseInt(text, 10, 64)
	float, notFloat := strconv.ParseFloat(text, 64)
	blob, notBlob := base64.URLEncoding.Strict().DecodeString(text)
	kind := s.types[column]
	switch {
	case notInteger == nil && (kind == "INTEGER" || kind == "INT" || kind == "ANY"):
		return integer, nil
	case notInteger == nil && kind == "TEXT":
		return strconv.FormatInt(integer, 10), nil
	case notFloat == nil && (kind == "REAL" || kind == "ANY"):
		return float, nil
	case notFloat == nil && kind == "TEXT":
		return strconv.FormatFloat(float, 'f', -1, 64), nil
	case notFloat != nil && notBlob == nil && (kind == "BLOB" || kind == "ANY"):
		return blob, nil
	case kind == "TEXT" || kind == "ANY":
		return text, nil
	}
	return nil, badRequest("Invalid filter params")
}
