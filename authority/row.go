package authority

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/rowjson"
)

// A rowRequest is a conditional read or write over HTTP.
type rowRequest struct {
	*Server
	who        Identity
	table, key string
}

func (s *Server) serveRow(w http.ResponseWriter, r *http.Request, who Identity) error {
	params, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil || !params.Has("key") {
		return fail(http.StatusBadRequest, "name the row with ?table=…&key=…, both escaped")
	}
	req := rowRequest{s, who, params.Get("table"), params.Get("key")}
	if err := checkName(req.table, req.key); err != nil {
		return fail(http.StatusBadRequest, "%v", err)
	}
	if !s.config.AllowRow(who, r.Method, req.table, req.key) {
		return errRowForbidden()
	}
	if r.Method == http.MethodGet {
		return req.get(w, r, params.Get("raw") == "true")
	}
	return req.write(w, r)
}

func errRowForbidden() error { return fail(http.StatusForbidden, "you may not do that to this row") }

// permits reports whether the caller may see each of the values that is not nil.
func (req rowRequest) permits(ctx context.Context, tx *store.Tx, values ...[]byte) (bool, error) {
	condition, err := req.guard(req.who, newReader(tx)).condition(ctx, req.table)
	if err != nil {
		return false, err
	}
	matcher := match.Compile(condition)
	for _, value := range values {
		if value != nil && !matcher.Matches(&match.Row{Key: req.key, Value: value}) {
			return false, nil
		}
	}
	return true, nil
}

func (req rowRequest) get(w http.ResponseWriter, r *http.Request, raw bool) error {
	var row store.Row
	var visible bool
	err := req.db.Read(r.Context(), func(tx *store.Tx) (err error) {
		if row, err = tx.Get(store.NameOf(req.table, req.key)); err == nil {
			visible, err = req.permits(r.Context(), tx, row.Value)
		}
		return err
	})
	switch record := recordOf(row); {
	case err != nil:
		return err
	case !visible || record.Revision == 0 || record.Deleted && !raw:
		return fail(http.StatusNotFound, "no such row")
	case raw:
		writeRecord(w, http.StatusOK, record)
	default:
		w.Header().Set("ETag", etag(record.Revision))
		writeJSON(w, http.StatusOK, record.Value)
	}
	return nil
}

func (req rowRequest) write(w http.ResponseWriter, r *http.Request) error {
	holds, err := parseCondition(r.Header)
	if err != nil {
		return err
	}
	var value []byte
	if r.Method == http.MethodPut {
		if value, err = readRow(w, r); err != nil {
			return err
		}
	}
	record, written, err := req.swap(r.Context(), req.table, req.key, value, func(tx *store.Tx, old store.Row) (bool, error) {
		permitted, err := req.permits(r.Context(), tx, old.Value, value)
		if err == nil && !permitted {
			err = errRowForbidden()
		}
		return holds(old), err
	})
	if err != nil {
		return err
	}
	if !req.config.AllowRow(req.who, http.MethodGet, req.table, req.key) {
		record.Value = nil
	}
	if written {
		writeRecord(w, http.StatusOK, record)
	} else {
		writeRecord(w, http.StatusPreconditionFailed, record)
	}
	return nil
}

func readRow(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	var text json.RawMessage
	if err := readJSON(w, r, limit.RowBytes, &text); err != nil {
		return nil, err
	}
	value, err := rowjson.Append(nil, text)
	if errors.Is(err, rowjson.ErrInvalid) {
		return nil, fail(http.StatusBadRequest, "%v", err)
	} else if err != nil {
		return nil, fail(http.StatusRequestEntityTooLarge, "%v", err)
	}
	return value, nil
}

func parseCondition(header http.Header) (func(old store.Row) bool, error) {
	tags, none := strings.Join(header.Values("If-Match"), ","), header.Get("If-None-Match")
	switch {
	case tags == "" && none == "*":
		return func(old store.Row) bool { return old.Value == nil }, nil
	case tags == "" || none != "":
		return nil, fail(http.StatusPreconditionRequired, `send either If-Match with the row's ETag, or If-None-Match: * to create it`)
	case tags == "*":
		return func(old store.Row) bool { return old.Value != nil }, nil
	case !strings.Contains(tags, `"`):
		return nil, fail(http.StatusBadRequest, `an ETag has quotes, as in If-Match: "7"`)
	}
	return func(old store.Row) bool {
		for tag := range strings.SplitSeq(tags, ",") {
			if strings.TrimSpace(tag) == etag(old.Revision) {
				return true
			}
		}
		return false
	}, nil
}

func etag(revision int64) string { return `"` + strconv.FormatInt(revision, 10) + `"` }

func writeRecord(w http.ResponseWriter, status int, record Record) {
	w.Header().Set("ETag", etag(record.Revision))
	writeJSON(w, status, record)
}
