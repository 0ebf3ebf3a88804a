package postgres

import (
	"slices"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/query"
)

// The letters of PostgreSQL's catalog.
const (
	ordinaryTable, partitionedTable                = "r", "p"
	defaultIdentity, fullIdentity, identityByIndex = "d", "f", "i"
	domainType, enumType, compositeType            = "d", "e", "c"
)

// A table is one that can be copied.
type table struct {
	description
	name    string // in the copy
	key     []string
	schema  *pg.Schema // its columns are those of the description, in the same order
	where   query.Filter
	matcher match.Matcher
	rows    *pg.RowBuilder
}

// newTable fails if the stream could not keep the table up to date, or if publishing it would make
// its updates fail.
func newTable(wanted Table, d description, user string) (*table, error) {
	t := &table{description: d, name: wanted.Name, where: wanted.Where.Filter, matcher: match.Compile(wanted.Where.Filter)}
	if len(d.Relations) == 0 {
		return nil, unfit("there is no table %s; check the database, the search_path and the quotes of its name", t.name)
	}
	t.key = d.Relations[0].index(func(i index) bool { return i.Primary }).Columns
	for _, r := range d.Relations {
		if err := t.checkRelation(r); err != nil {
			return nil, err
		}
	}
	var columns []*pg.Column
	for _, c := range d.Columns {
		columns = append(columns, t.columnOf(c))
	}
	t.schema = pg.NewSchema(columns)
	t.rows = pg.NewRowBuilder(t.schema)
	if err := t.checkColumns(wanted); err != nil {
		return nil, err
	}
	switch {
	case !d.Readable:
		return nil, missing(user+" may not read the table "+t.name, "GRANT SELECT ON %s TO %s", t.sqlName(), user)
	case d.Policed:
		return nil, missing("the table "+t.name+" has row security, which logical replication ignores", "ALTER ROLE %s BYPASSRLS", user)
	}
	return t, nil
}

func (t *table) sqlName() string { return t.Relations[0].Name }

func (t *table) columnNames() (names []string) {
	for _, c := range t.Columns {
		names = append(names, c.Name)
	}
	return names
}

func (t *table) hasRelation(oid uint32) bool {
	return slices.ContainsFunc(t.Relations, func(r relation) bool { return r.OID == oid })
}

func (r relation) index(is func(index) bool) index {
	if i := slices.IndexFunc(r.Indexes, is); i >= 0 {
		return r.Indexes[i]
	}
	return index{}
}

func (t *table) checkRelation(r relation) error {
	primary := r.index(func(i index) bool { return i.Primary })
	identity := r.index(func(i index) bool { return i.Identity }).Columns
	logsKey := r.Identity == defaultIdentity || r.Identity == fullIdentity ||
		r.Identity == identityByIndex && !slices.ContainsFunc(t.key, func(name string) bool { return !slices.Contains(identity, name) })
	switch {
	case r.Kind != ordinaryTable && r.Kind != partitionedTable:
		return unfit("%s is not an ordinary table, so its changes are not in the log; copy the tables that it reads", r.Name)
	case r.Link != "" && t.Relations[0].Kind != partitionedTable:
		return unfit("%s inherits from %s, and their keys may clash; copy only the tables that nothing inherits from", r.Name, t.sqlName())
	case primary.Columns == nil:
		return missing("the table "+r.Name+" has no primary key", "ALTER TABLE %s ADD PRIMARY KEY (<columns>)", r.Name)
	case !primary.Immediate:
		return missing("the primary key of "+r.Name+" is deferrable, so the log cannot tell its rows apart",
			"ALTER TABLE %s DROP CONSTRAINT <its primary key>, ADD PRIMARY KEY (%s)", r.Name, quoteAll(t.key))
	case r.Kind == partitionedTable: // it has no rows of its own
	case !r.Logged:
		return missing("the table "+r.Name+" is not logged", "ALTER TABLE %s SET LOGGED", r.Name)
	case !logsKey:
		return missing("the replica identity of "+r.Name+" lacks its primary key", "ALTER TABLE %s REPLICA IDENTITY DEFAULT", r.Name)
	case r.Identity == fullIdentity && r.Virtual:
		return missing("the replica identity of "+r.Name+" has a virtual column, so publishing it would make its updates fail",
			"ALTER TABLE %s REPLICA IDENTITY DEFAULT", r.Name)
	}
	return nil
}

func (t *table) checkColumns(wanted Table) error {
	for _, name := range wanted.Columns {
		if t.schema.ByName[name] == nil {
			return unfit("the table %s has no column %q", t.name, name)
		}
	}
	for _, name := range t.key {
		switch c := t.schema.ByName[name]; {
		case c == nil:
			return unfit("the columns of %s must include %q, which is in its primary key", t.name, name)
		case t.Columns[c.Index].Generated:
			return unfit("the primary key of %s has the generated column %q, which is not in the log", t.name, name)
		}
	}
	tested, _ := testedColumns(t.where)
	for _, name := range tested {
		if t.schema.ByName[name] == nil {
			return unfit("the filter of %s tests %q, which is not among the columns that are copied", t.name, name)
		}
	}
	return nil
}

// columnOf describes a column as Electric would, had it been told of every domain.
func (t *table) columnOf(c column) *pg.Column {
	described := &pg.Column{Name: c.Name, NotNull: c.NotNull}
	if i := slices.Index(t.key, c.Name); i >= 0 {
		described.PKIndex = &i
	}
	base := t.baseOf(c.Type)
	if base.Element != 0 {
		described.Dims, base = 1, t.baseOf(base.Element)
	}
	switch {
	case base.Kind == enumType:
		described.Type = "enum"
	case base.Name == "citext": // it behaves as text does under a collation that ignores case
		described.Type = "text"
	case !base.BuiltIn || base.Kind == compositeType || base.Element != 0:
		described.Type, described.Opaque = "other", true
	default:
		described.Type = base.Name
		described.Domain = base.Name == "bpchar" && t.Types[c.Type].Kind == domainType
	}
	if described.Type == "numeric" && c.Modifier >= 0 {
		// After a header of 4, the modifier has the precision and then a signed scale of 11 bits.
		packed := c.Modifier - 4
		described.Precision, described.Scale = packed>>16, int(int16(packed<<5)>>5)
	}
	return described
}

// baseOf returns the type under any domains.
func (t *table) baseOf(oid uint32) sqlType {
	base := t.Types[oid]
	for base.Kind == domainType {
		base = t.Types[base.Base]
	}
	return base
}

func (t *table) selects(key string, row []byte) bool {
	return t.where.Op == query.OpAll || t.matcher.Matches(&match.Row{Key: key, Value: row})
}
