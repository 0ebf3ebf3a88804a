package trailbase

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/benbjohnson/clock"
	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// SendFunc returns a function for cache.Send. It turns [mutate.Insert], [mutate.Update] and
// [mutate.Delete] into calls of the record API, and refuses any other mutation. Each is safe
// to repeat: where a repeat would fail, the record itself shows that the write was made.
//
// env lends it credentials, an HTTP client and a clock, and may be empty. It does not see
// those of the run.
//
// Its receipts are zero, so a listing confirms the writes. A match would also confirm those
// before it, whose records may have been read before they were made.
func (r Records) SendFunc(env source.Env) func(context.Context, source.Mutation) (source.Receipt, error) {
	env.Client = cmp.Or(env.Client, http.DefaultClient)
	if env.Clock == nil {
		env.Clock = clock.New()
	}
	a, unusable := r.api(env)
	faults := &faults{counts: map[string]int{}}
	return func(ctx context.Context, m source.Mutation) (source.Receipt, error) {
		if unusable != nil {
			return source.Receipt{}, unusable // which is no reason to refuse the mutation
		}
		w, err := a.writeOf(m)
		if err != nil {
			return source.Receipt{}, source.Permanent(fmt.Errorf("trailbase: %w", err))
		}
		return source.Receipt{}, faults.count(m.Key, a.send(ctx, w))
	}
}

const (
	// maxFaults is how many attempts in a row may get a 500 before the write is refused.
	maxFaults = 6
	// maxFaulty bounds the writes being counted, since one that is discarded never comes back.
	maxFaulty = 1024
)

// errOnlyWrite marks a write that got a 500 from a server that then read its record well.
var errOnlyWrite = errors.New("TrailBase answers so to a write that breaks a constraint or names no column")

// faults counts the attempts that have ended in [errOnlyWrite], by the key of the mutation.
// The server gives the same 500 for a bad write and for a passing fault, so only its
// repeating tells them apart.
type faults struct {
	mu     sync.Mutex
	counts map[string]int
}

// count returns the outcome of an attempt, and makes it permanent after maxFaults.
func (f *faults) count(key string, err error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	count := f.counts[key] + 1
	delete(f.counts, key)
	switch {
	case !errors.Is(err, errOnlyWrite):
		return err
	case count == maxFaults:
		return source.Permanent(fmt.Errorf("trailbase: %d times in a row, %w", count, err))
	case len(f.counts) == maxFaulty:
		clear(f.counts)
	}
	f.counts[key] = count
	return err
}

// A write is one call that changes a record.
type write struct {
	method string
	key    string
	fields map[string]json.RawMessage // nil for a delete
}

func (a *api) writeOf(m source.Mutation) (write, error) {
	method, builtIn := map[string]string{"insert": http.MethodPost, "update": http.MethodPatch, "delete": http.MethodDelete}[m.Name]
	var args mutate.RowArgs
	switch {
	case !builtIn:
		return write{}, fmt.Errorf("a record API has no call for the mutator %q; send it with a function of your own", m.Name)
	case json.Unmarshal(m.Args, &args) != nil || args.Table != "":
		return write{}, errors.New(`the mutation is not for a row of the table ""`)
	case !isKey(args.Key):
		return write{}, fmt.Errorf("the key %q is neither an integer nor a UUID in URL-safe base64 with padding", args.Key)
	}
	w := write{method: method, key: args.Key}
	if method == http.MethodDelete {
		return w, nil
	}
	if json.Unmarshal(args.Value, &w.fields) != nil || w.fields == nil {
		return write{}, errors.New("the mutation's row is not an object")
	}
	key := json.RawMessage(w.key)
	if !isInteger(w.key) {
		key = json.RawMessage(`"` + w.key + `"`)
	}
	if given, ok := w.fields[a.records.Key]; ok && !same(gjson.ParseBytes(given), gjson.ParseBytes(key)) {
		return write{}, fmt.Errorf("the row's %q is not its key, %s", a.records.Key, key)
	}
	// The server would make up a key for each attempt at an insert that has none.
	delete(w.fields, a.records.Key)
	if method == http.MethodPost {
		w.fields[a.records.Key] = key
	}
	return w, nil
}

func (a *api) send(ctx context.Context, w write) error {
	request := fetch.Request{Method: w.method, URL: a.endpoint.JoinPath(url.PathEscape(w.key))}
	switch {
	case w.method == http.MethodPatch && len(w.fields) == 0:
		return nil
	case w.method == http.MethodPost:
		// An API may be set to replace on conflict, which would undo what came after an earlier attempt.
		if decided, err := a.judge(ctx, w); decided || err != nil {
			return err
		}
		request.URL = a.endpoint
	}
	if w.fields != nil {
		request.Body = w.fields
	}
	resp, failure := a.caller().Call(ctx, request)
	if failure == nil {
		return a.verify(ctx, w, resp)
	}
	// A missing record gets 403 or 500, as other things do, so the status alone says little.
	faulty := retry.HasStatus(failure, http.StatusInternalServerError)
	if faulty || errors.Is(failure, source.ErrPermanent) {
		if decided, err := a.judge(ctx, w); decided || err != nil {
			return err
		}
	}
	if faulty {
		return fmt.Errorf("%w; %w", failure, errOnlyWrite)
	}
	return failure
}

// answerBytes is how much of the answer to a write is read.
const answerBytes = 4 << 10

// verify returns nil if a 2xx response shows that TrailBase has made w, and closes the response.
// A sign-in page has such a status too, and the next listing would confirm a write that it swallowed.
func (a *api) verify(ctx context.Context, w write, resp *http.Response) error {
	body, err := io.ReadAll(io.LimitReader(resp.Body, answerBytes))
	_ = resp.Body.Close()
	if err != nil {
		return fmt.Errorf("trailbase: reading the answer to a write: %w", err)
	}
	expected := w.expects(resp, body)
	if expected && len(body) > 0 {
		return nil
	}
	// Anyone may send an empty answer, so it counts only if TrailBase then answers a read. Any
	// other counts only if the record shows the write, as when a proxy has changed the answer.
	row, err := a.rowOf(ctx, w.key)
	switch {
	case expected && err != nil:
		return fmt.Errorf("trailbase: cannot tell whether the update reached the server: %w", retried(err))
	case expected, err == nil && w.shows(row):
		return nil
	}
	return jsonstream.Malformed("the answer to a %s, with status %d and type %.80q, is not TrailBase's; "+
		"check the URL, and whether a proxy or the network wants you to sign in", w.method, resp.StatusCode, resp.Header.Get("Content-Type"))
}

// expects reports whether a response is the one that TrailBase gives when it has made w.
func (w write) expects(resp *http.Response, body []byte) bool {
	switch {
	case resp.StatusCode != http.StatusOK:
		return false
	case w.method == http.MethodPost:
		var created struct{ IDs []string }
		return json.Unmarshal(body, &created) == nil && len(created.IDs) == 1
	case w.method == http.MethodDelete:
		return string(body) == "deleted"
	}
	return len(body) == 0 && !strings.HasPrefix(resp.Header.Get("Content-Type"), "text/html")
}

// rowOf reads the record with this key. It returns nil if there is none.
func (a *api) rowOf(ctx context.Context, key string) (row json.RawMessage, err error) {
	err = a.read(ctx, []string{key}, func(r record) error {
		row = slices.Clone(r.row)
		return nil
	})
	return row, err
}

// retried returns err in a form that refuses no mutation.
func retried(err error) error {
	if errors.Is(err, source.ErrPermanent) {
		return errors.New(err.Error())
	}
	return err
}

// judge reads w's record, and reports whether that decides w: as made, or with an error as refused.
func (a *api) judge(ctx context.Context, w write) (decided bool, err error) {
	row, err := a.rowOf(ctx, w.key)
	switch {
	case errors.Is(err, source.ErrPermanent) && !retry.HasStatus(err, http.StatusBadRequest):
		// The credentials or the API's name are at fault, so the mutation must wait and not be refused.
		return false, fmt.Errorf("trailbase: cannot read the record: %w", retried(err))
	case err != nil:
		return false, err
	case w.shows(row):
		return true, nil
	case w.method == http.MethodPost && row != nil:
		err = mutate.ErrExists
	case w.method == http.MethodPatch && row == nil:
		err = mutate.ErrNotFound
	default:
		return false, nil
	}
	return true, source.Permanent(fmt.Errorf("trailbase: record %s: %w", w.key, err))
}

// shows reports whether row, which is nil if there is none, is as w leaves it. Like the
// server, it passes over fields that are not columns.
func (w write) shows(row json.RawMessage) bool {
	if row == nil || w.fields == nil {
		return row == nil && w.fields == nil
	}
	columns, compared := gjson.ParseBytes(row).Map(), false
	for name, sent := range w.fields {
		listed, ok := columns[name]
		if ok && !same(gjson.ParseBytes(sent), listed) {
			return false
		}
		compared = compared || ok
	}
	return compared
}

// same reports whether the server lists what was sent as listed.
func same(sent, listed gjson.Result) bool {
	switch {
	case sent.IsObject() && listed.IsObject():
		return maps.EqualFunc(sent.Map(), listed.Map(), same)
	case sent.IsArray() && listed.IsArray():
		return slices.EqualFunc(sent.Array(), listed.Array(), same)
	case listed.IsObject(): // a foreign key that the API can expand
		return same(sent, listed.Get("id"))
	case sent.IsBool() && listed.Type == gjson.Number:
		return sent.Float() == listed.Float()
	}
	x, errX := query.ParseValue([]byte(sent.Raw))
	y, errY := query.ParseValue([]byte(listed.Raw))
	if strings.ContainsAny(sent.Raw, ".eE") { // the server keeps a number that is spelt so as a float
		x = rowjson.Rounded(x)
	}
	if _, long := x.Any().(json.Number); long { // the server keeps an integer past 64 bits as a float
		return listed.Type == gjson.Number && sent.Float() == listed.Float()
	}
	return cmp.Or(errX, errY) == nil && x == y
}
