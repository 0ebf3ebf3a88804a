package electrictest

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// An offset is a commit's LSN and a position in it. A snapshot's chunks have LSN 0.
type offset [2]uint64

const inf = math.MaxUint64

func (o offset) String() string {
	if o[1] == inf {
		return fmt.Sprintf("%d_inf", o[0])
	}
	return fmt.Sprintf("%d_%d", o[0], o[1])
}

func parseOffset(text string) (o offset, err error) {
	lsn, op, _ := strings.Cut(text, "_")
	o[0], err = strconv.ParseUint(lsn, 10, 64)
	o[1] = inf
	if err == nil && op != "inf" {
		o[1], err = strconv.ParseUint(op, 10, 64)
	}
	return o, err
}

// An invalid is a 400: what is wrong, by parameter.
type invalid map[string]any

func refuse(parameter string, reason any) invalid {
	return invalid{parameter: []string{fmt.Sprint(reason)}}
}

type request struct {
	*definition
	fromStart, fromNow bool
	offset             offset
	handle             string
	live               bool
	cursor             uint64
	subset             *subset
}

func parseRequest(db *database, params url.Values, asked *subsetParams) (*request, invalid) {
	from := params.Get("offset")
	r := &request{fromStart: from == "-1", fromNow: from == "now", live: params.Get("live") == "true"}
	r.cursor, _ = strconv.ParseUint(params.Get("cursor"), 10, 64)
	var err error
	if !r.fromStart && !r.fromNow {
		r.offset, err = parseOffset(from)
		r.handle = params.Get("handle")
	}
	switch {
	case from == "":
		return nil, refuse("offset", "can't be blank")
	case err != nil:
		return nil, refuse("offset", "has invalid format")
	case r.live && (r.fromStart || r.fromNow):
		return nil, refuse("live", "can't be true when offset == "+from)
	case r.handle == "" && !r.fromStart && !r.fromNow:
		return nil, refuse("handle", "can't be blank when offset != -1")
	case params.Get("live_sse") == "true":
		return nil, refuse("live_sse", "is not served here")
	}
	var problem invalid
	r.definition, problem = parseDefinition(db, params)
	if problem != nil {
		return nil, problem
	}
	if asked != nil {
		r.subset, problem = asked.parse(db, r.table)
		if problem != nil {
			return nil, invalid{"subset": problem}
		}
	}
	return r, nil
}

func parseDefinition(db *database, params url.Values) (*definition, invalid) {
	d := &definition{fullRows: params.Get("replica") == "full", changesOnly: params.Get("log") == "changes_only"}
	var err error
	d.table, err = db.table(params.Get("table"))
	if err != nil {
		return nil, refuse("table", err)
	}
	values := map[string]string{}
	for name := range params {
		if number, ok := strings.CutPrefix(name, "params["); ok {
			values[strings.TrimSuffix(number, "]")] = params.Get(name)
		}
	}
	d.where, err = parseWhere(db, d.table, params.Get("where"), values)
	if err == nil {
		err = d.split()
	}
	if err != nil {
		return nil, refuse("where", err)
	}
	d.columns, err = parseColumns(d.table, params.Get("columns"))
	if err != nil {
		return nil, refuse("columns", err)
	}
	d.id = string(marshal([]any{d.table.schema, d.table.name, d.schemaHeader(), params.Get("where"), values, d.fullRows, d.changesOnly}))
	return d, nil
}

func parseColumns(t *table, list string) (columns []int, err error) {
	p := newParser(list)
	for more := list != ""; more; more = p.take(",") {
		columns = append(columns, p.column(t))
	}
	if list == "" {
		for at := range t.columns {
			columns = append(columns, at)
		}
	}
	if err := p.finish(); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(t.key, func(at int) bool { return !slices.Contains(columns, at) }) {
		return nil, errors.New("the list of columns must include all primary key columns")
	}
	slices.SortFunc(columns, func(a, b int) int { return strings.Compare(t.columns[a].Name, t.columns[b].Name) })
	return slices.Compact(columns), nil
}

type subsetParams struct {
	Where   string            `json:"where"`
	Params  map[string]string `json:"params"`
	OrderBy string            `json:"order_by"`
	Limit   *int              `json:"limit"`
	Offset  *int              `json:"offset"`
}

// readSubsetParams returns nil for a request that is not for a subset.
func readSubsetParams(r *http.Request) (*subsetParams, error) {
	var asked subsetParams
	if r.Method == http.MethodPost {
		return &asked, json.NewDecoder(r.Body).Decode(&asked)
	}
	if !strings.Contains(r.URL.RawQuery, "subset__") {
		return nil, nil
	}
	params := r.URL.Query()
	asked.Where, asked.OrderBy = params.Get("subset__where"), params.Get("subset__order_by")
	for name, into := range map[string]any{"params": &asked.Params, "limit": &asked.Limit, "offset": &asked.Offset} {
		if text := params.Get("subset__" + name); text != "" {
			if err := json.Unmarshal([]byte(text), into); err != nil {
				return nil, err
			}
		}
	}
	return &asked, nil
}

type subset struct {
	where       *expr
	order       ordering
	skip, limit int
}

func (p *subsetParams) parse(db *database, t *table) (*subset, invalid) {
	s := &subset{limit: math.MaxInt32}
	if p.Limit != nil {
		s.limit = min(*p.Limit, s.limit)
	}
	if p.Offset != nil {
		s.skip = min(*p.Offset, math.MaxInt32)
	}
	var err error
	s.where, err = parseWhere(db, t, p.Where, p.Params)
	switch {
	case err != nil:
		return nil, refuse("where", err)
	case s.where.hasSubquery():
		return nil, refuse("where", "Subqueries are not allowed in subsets")
	case s.limit <= 0 || s.skip < 0:
		return nil, refuse("limit", "must be greater than 0, and offset at least 0")
	case p.OrderBy == "" && (p.Limit != nil || p.Offset != nil):
		return nil, refuse("order_by", "order_by is required when limit or offset is present")
	case p.OrderBy == "":
		return s, nil
	}
	s.order, err = parseOrder(t, p.OrderBy)
	if err != nil {
		return nil, refuse("order_by", err)
	}
	return s, nil
}

// run keeps only the best rows while it scans, so a window costs no large sort.
func (s *subset) run(d *definition, at int) (rows []*version) {
	keep := int64(s.skip) + int64(s.limit)
	where := d.where.narrowed(s.where)
	var worst *version
	trim := func() {
		if slices.SortStableFunc(rows, s.order.compare); int64(len(rows)) > keep {
			rows, worst = rows[:keep], rows[keep-1]
		}
	}
	for v := range d.table.rows(at) {
		if where.holds(v.cells) && (worst == nil || s.order.compare(v, worst) < 0) {
			if rows = append(rows, v); int64(len(rows)) > 2*keep {
				trim()
			}
		}
	}
	trim()
	return rows[min(s.skip, len(rows)):]
}
