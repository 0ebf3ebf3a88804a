package powersync_test

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/claimcache/claimcache/source/sourcetest"
)

type object = map[string]any

// A request is the body of POST /sync/stream, as the service reads it.
type request struct {
	Buckets []struct {
		Name  string
		After int `json:",string"`
	}
	Checksums  bool   `json:"include_checksum"`
	Raw        bool   `json:"raw_data"`
	Client     string `json:"client_id"`
	Parameters struct{ Groups []int }
	Streams    struct {
		Defaults      bool `json:"include_defaults"`
		Subscriptions []struct {
			Stream     string
			Parameters object
			Priority   *int `json:"override_priority"`
		}
	}
}

func (r request) positions() map[string]int {
	after := map[string]int{}
	for _, b := range r.Buckets {
		if b.After > 0 {
			after[b.Name] = b.After
		}
	}
	return after
}

type op struct {
	ID       int     `json:"op_id,string"`
	Kind     string  `json:"op"`
	Table    string  `json:"object_type,omitempty"`
	Key      string  `json:"object_id,omitempty"`
	Subkey   string  `json:"subkey,omitempty"`
	Row      *string `json:"data"`
	Checksum uint32  `json:"checksum"`
}

func (o op) summed() op {
	o.Checksum = crc32.ChecksumIEEE(fmt.Append(nil, o.ID, o.Kind, o.Key))
	return o
}

func checksum(ops []op) (sum int32) {
	for _, o := range ops {
		sum += int32(o.Checksum)
	}
	return sum
}

// A fake is a service with the streams of testdata/streams.yaml, but for notes. It compacts
// after every write. It has one user, one priority and no tokens.
type fake struct {
	url string

	mu      sync.Mutex
	changed chan struct{}
	epoch   int // of its sync config
	last    int
	rows    map[int]sourcetest.Row
	buckets map[string][]op
	writes  map[string]int // checkpoints, by client
	lagging []sourcetest.Row
	most    int             // buckets, if not 0
	refused map[string]bool // groups
}

func newFake(t testing.TB) *fake {
	f := &fake{changed: make(chan struct{}), rows: map[int]sourcetest.Row{}, buckets: map[string][]op{}, writes: map[string]int{}, refused: map[string]bool{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /sync/stream", f.stream)
	mux.HandleFunc("GET /write-checkpoint2.json", func(w http.ResponseWriter, r *http.Request) {
		_ = f.edit(func() {
			f.writes[r.FormValue("client_id")]++
			fmt.Fprintf(w, `{"data":{"write_checkpoint":"%d"}}`, f.writes[r.FormValue("client_id")])
		})
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	f.url = server.URL
	return f
}

// edit replicates what has lagged, and then makes a change.
func (f *fake) edit(change func()) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, row := range f.lagging {
		f.set(row.Num, &row)
	}
	f.lagging = nil
	change()
	close(f.changed)
	f.changed = make(chan struct{})
	return nil
}

func (f *fake) put(row sourcetest.Row) error    { return f.edit(func() { f.set(row.Num, &row) }) }
func (f *fake) delete(row sourcetest.Row) error { return f.edit(func() { f.set(row.Num, nil) }) }

func (f *fake) limit(buckets int) error { return f.edit(func() { f.most = buckets }) }

func (f *fake) refuse(group int, refused bool) error {
	return f.edit(func() { f.refused[strconv.Itoa(group)] = refused })
}

// overflows reports whether a request is past the limit of buckets.
func (f *fake) overflows(r request) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.most > 0 && len(f.resolve(r)) > f.most
}

// faults returns the errors of a request's subscriptions.
func (f *fake) faults(r request) (all []object) {
	for i, sub := range r.Streams.Subscriptions {
		if f.refused[fmt.Sprint(sub.Parameters["grp"])] {
			all = append(all, object{"subscription": i, "message": "not a member"})
		}
	}
	return all
}

// upload makes a write that only a write checkpoint or a later change will bring.
func (f *fake) upload(row sourcetest.Row) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lagging = append(f.lagging, row)
	return nil
}

// redeploy gives every bucket a new name, and ends every stream.
func (f *fake) redeploy() error {
	return f.edit(func() {
		rows := f.rows
		f.epoch, f.rows, f.buckets = f.epoch+1, map[int]sourcetest.Row{}, map[string][]op{}
		for num, row := range rows {
			f.set(num, &row)
		}
	})
}

func (f *fake) name(stream string, group any) string {
	if stream == "all" {
		group = ""
	}
	return fmt.Sprintf("%d#%s[%v]", f.epoch, stream, group)
}

func (f *fake) set(num int, row *sourcetest.Row) {
	old, existed := f.rows[num]
	delete(f.rows, num)
	for _, stream := range []string{"groups", "group", "all"} {
		if existed && (row == nil || f.name(stream, old.Group) != f.name(stream, row.Group)) {
			f.append(f.name(stream, old.Group), op{Kind: "REMOVE", Key: strconv.Itoa(num)})
		}
		if row != nil {
			text, _ := json.Marshal(row)
			f.rows[num] = *row
			f.append(f.name(stream, row.Group), op{Kind: "PUT", Key: strconv.Itoa(num), Row: new(string(text))})
		}
	}
}

// append turns what next replaces into MOVEs, and a start that has no PUT into one CLEAR.
func (f *fake) append(bucket string, next op) {
	f.last++
	next.ID, next.Table = f.last, "items"
	ops := slices.Clone(f.buckets[bucket])
	for i, o := range ops {
		if o.Key == next.Key {
			ops[i] = op{ID: o.ID, Kind: "MOVE", Checksum: o.Checksum}
		}
	}
	ops = append(ops, next.summed())
	for len(ops) > 1 && ops[0].Kind != "PUT" && ops[1].Kind != "PUT" {
		ops[1] = op{ID: ops[1].ID, Kind: "CLEAR", Checksum: ops[0].Checksum + ops[1].Checksum}
		ops = ops[1:]
	}
	f.buckets[bucket] = ops
}

// A follower is the service's side of one stream.
type follower struct {
	request
	epoch int
	after map[string]int
	sums  map[string]int32 // nil before the first checkpoint
	write int
}

func (f *fake) stream(w http.ResponseWriter, r *http.Request) {
	var s follower
	if err := json.NewDecoder(r.Body).Decode(&s.request); err != nil || !s.Raw {
		http.Error(w, "not a request for raw data", http.StatusBadRequest)
		return
	}
	if f.overflows(s.request) {
		http.Error(w, `{"error":{"code":"PSYNC_S2305","description":"Too many buckets"}}`, http.StatusInternalServerError)
		return
	}
	for s.after = s.positions(); ; {
		lines, changed := f.news(&s)
		if changed == nil {
			return
		}
		for _, line := range lines {
			_ = json.NewEncoder(w).Encode(line)
		}
		_ = http.NewResponseController(w).Flush()
		select {
		case <-changed:
		case <-r.Context().Done():
			return
		}
	}
}

// resolve returns why a request gets each of its buckets.
func (f *fake) resolve(r request) map[string][]object {
	reasons := map[string][]object{}
	for _, group := range r.Parameters.Groups {
		if r.Streams.Defaults {
			reasons[f.name("groups", group)] = []object{{"default": 0}}
		}
	}
	for i, sub := range r.Streams.Subscriptions {
		name := f.name(sub.Stream, sub.Parameters["grp"])
		reasons[name] = append(reasons[name], object{"sub": i})
	}
	return reasons
}

func (f *fake) news(s *follower) (lines []object, changed <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	first := s.sums == nil
	if first {
		s.sums, s.epoch = map[string]int32{}, f.epoch
	} else if s.epoch != f.epoch {
		return nil, nil
	}
	updated, reasons := []object{}, f.resolve(s.request)
	for _, name := range slices.Sorted(maps.Keys(reasons)) {
		ops := f.buckets[name]
		if sum, sent := s.sums[name]; sent && sum == checksum(ops) {
			continue
		}
		s.sums[name] = checksum(ops)
		updated = append(updated, object{"bucket": name, "checksum": s.sums[name], "count": len(ops), "priority": 3, "subscriptions": reasons[name]})
		if i := slices.IndexFunc(ops, func(o op) bool { return o.ID > s.after[name] }); i >= 0 {
			lines = append(lines, object{"data": object{"bucket": name, "data": ops[i:]}})
			s.after[name] = ops[len(ops)-1].ID
		}
	}
	if !first && len(updated) == 0 && s.write == f.writes[s.Client] {
		return nil, f.changed
	}
	head, kind := object{"last_op_id": strconv.Itoa(f.last)}, "checkpoint_diff"
	if s.write = f.writes[s.Client]; s.write > 0 {
		head["write_checkpoint"] = strconv.Itoa(s.write)
	}
	if first {
		kind, head["buckets"], head["streams"] = "checkpoint", updated, []object{{"name": "groups"}, {"name": "group", "errors": f.faults(s.request)}, {"name": "all"}}
	} else {
		head["updated_buckets"], head["removed_buckets"] = updated, []string{}
	}
	return slices.Concat([]object{{kind: head}}, lines, []object{{"checkpoint_complete": object{"last_op_id": head["last_op_id"]}}}), f.changed
}
