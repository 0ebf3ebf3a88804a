package electrictest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimcache/claimcache/internal/remote/pg"
)

// CreateTable makes a table. columns is what SQL has between the parentheses, such
// as "id int8 primary key, tags text[], price numeric(10,2) not null", or
// "team text, member int, primary key (team, member)". A type that Postgres lacks
// is taken for an enum.
func (s *Server) CreateTable(name, columns string) error {
	t := &table{current: map[string]*version{}}
	named, p := newParser(name), newParser(columns)
	t.schema, t.name = named.tableName()
	for more := true; more; more = p.take(",") {
		p.tableElement(t)
	}
	for _, err := range []error{named.finish(), p.finish()} {
		if err != nil {
			return fmt.Errorf("electrictest: create table %s: %w", name, err)
		}
	}
	for i, at := range t.key {
		t.columns[at].PKIndex, t.columns[at].NotNull = new(i), true
	}
	if t.key == nil { // as in Electric, the whole row is then the key
		for at := range t.columns {
			t.key = append(t.key, at)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.db.tables[t.schema+null+t.name] != nil {
		return fmt.Errorf("electrictest: table %s already exists", name)
	}
	s.db.tables[t.schema+null+t.name] = t
	return nil
}

func (p *parser) tableName() (schema, name string) {
	if name = p.name(); p.take(".") {
		return name, p.name()
	}
	return "public", name
}

func (p *parser) tableElement(t *table) {
	if p.take("primary", "key", "(") {
		for more := true; more; more = p.take(",") {
			t.key = append(t.key, p.column(t))
		}
		p.expect(")")
		return
	}
	c := column{Column: pg.Column{Name: p.name(), Type: catalogName(p.name())}}
	if t.column(c.Name) >= 0 {
		p.fail("column %q is named twice", c.Name)
	}
	if p.take("(") {
		precision, scale := p.integer(), 0
		if p.take(",") {
			scale = p.integer()
		}
		if p.expect(")"); c.Type == "numeric" {
			c.Precision, c.Scale = precision, scale
		}
	}
	for p.take("[", "]") {
		c.Dims++
	}
	for more := true; more; {
		if more = p.take("not", "null"); more {
			c.NotNull = true
		} else if more = p.take("primary", "key"); more {
			t.key = append(t.key, len(t.columns))
		}
	}
	c.label, _ = jsontext.AppendQuote(nil, c.Name)
	t.columns = append(t.columns, c)
}

func (p *parser) integer() int {
	n, err := strconv.Atoi(p.next().text)
	if err != nil {
		p.fail("expected a whole number")
	}
	return n
}

func catalogName(alias string) string {
	switch alias {
	case "smallint":
		return "int2"
	case "int", "integer":
		return "int4"
	case "bigint":
		return "int8"
	case "real":
		return "float4"
	case "decimal":
		return "numeric"
	case "boolean":
		return "bool"
	case "char":
		return "bpchar"
	}
	return alias
}

// Rows returns a table's rows as a synced collection should hold them, in order of
// primary key.
func (s *Server) Rows(name string) ([]json.RawMessage, error) {
	s.mu.Lock()
	t, err := s.db.table(name)
	var versions []*version
	if err == nil {
		versions = slices.Collect(t.rows(s.db.now()))
	}
	s.mu.Unlock()
	if err != nil {
		return nil, fmt.Errorf("electrictest: %w", err)
	}
	var order ordering
	for _, at := range t.key {
		order = append(order, sortTerm{at: at, compare: t.columns[at].comparer()})
	}
	slices.SortFunc(versions, order.compare)
	rows := make([]json.RawMessage, len(versions))
	for i, v := range versions {
		rows[i], err = t.rowToJSON(v.cells)
		if err != nil {
			return nil, fmt.Errorf("electrictest: %w", err)
		}
	}
	return rows, nil
}

func (t *table) rowToJSON(row cells) (text []byte, err error) {
	for i, c := range t.columns {
		text = append(append(append(text, ','), c.label...), ':')
		if row[i] == null {
			text = append(text, "null"...)
		} else if text, err = c.Append(text, []byte(row[i])); err != nil {
			return nil, err
		}
	}
	text[0] = '{'
	return append(text, '}'), nil
}
