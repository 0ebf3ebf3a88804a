package wire

import (
	"encoding/json"
	"io"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/source"
)

// ErrNoSubsets says that a subset request was answered as one for the log.
var ErrNoSubsets = source.Permanent(jsonstream.Malformed("the server ignores the parameter subset__where; " +
	"have any proxy pass on each subset__* parameter and the body of a POST, or upgrade Electric"))

// ReadLog calls each with the messages of a response, until it fails. The message
// is reused.
func ReadLog(r io.Reader, schema *pg.Schema, each func(*Message) error) error {
	d := newDecoder(r, schema)
	if err := d.messages(each); err != nil {
		return err
	}
	return d.in.End()
}

// ReadSubset calls each with the rows of a subset response and the snapshot that
// they come from, which Electric sends first.
func ReadSubset(r io.Reader, schema *pg.Schema, each func(Snapshot, *Message) error) (Snapshot, error) {
	d := newDecoder(r, schema)
	if kind, _ := d.in.Peek(); kind == '[' { // the next read repeats any error
		return Snapshot{}, ErrNoSubsets
	}
	var snapshot Snapshot
	var hasData bool
	err := d.in.Members(func(name []byte) error {
		switch {
		case string(name) == "metadata":
			return d.decode("metadata", &snapshot)
		case string(name) != "data":
			return d.in.Skip()
		case snapshot.Max == 0:
			return jsonstream.Malformed("a subset's rows come without a snapshot ahead of them")
		}
		hasData = true
		return d.messages(func(m *Message) error { return each(snapshot, m) })
	})
	switch {
	case err != nil:
		return snapshot, err
	case !hasData:
		return snapshot, jsonstream.Malformed(`the answer to a subset request has no "data"`)
	}
	return snapshot, d.in.End()
}

type decoder struct {
	in      *jsonstream.Decoder
	schema  *pg.Schema
	row     *pg.RowBuilder
	message Message
}

func newDecoder(r io.Reader, schema *pg.Schema) *decoder {
	return &decoder{in: jsonstream.New(r), schema: schema, row: pg.NewRowBuilder(schema)}
}

func (d *decoder) messages(each func(*Message) error) error {
	return d.in.Array(func() error {
		if err := d.next(); err != nil {
			return err
		}
		return each(&d.message)
	})
}

func (d *decoder) next() error {
	m := &d.message
	*m = Message{Transactions: m.Transactions[:0]}
	d.row.Reset()
	var hasHeaders bool
	err := d.in.Members(func(name []byte) error {
		switch string(name) {
		case "value":
			return d.in.Members(d.column)
		case "headers":
			hasHeaders = true
			return d.in.Members(d.header)
		}
		return d.in.Skip()
	})
	switch {
	case err != nil:
		return err
	case !hasHeaders:
		return jsonstream.Malformed("a message has no headers; check that the URL is Electric's")
	case m.Kind == Insert, m.Kind == Update, m.Kind == Delete:
		m.Partial = d.row.Partial()
		m.Key, m.Row, err = d.row.Finish()
	case m.Kind == Unknown && d.row.Started():
		return jsonstream.Malformed("a message has a row but no operation")
	}
	return err
}

func (d *decoder) column(name []byte) error {
	column := d.schema.ByName[string(name)]
	if column == nil {
		return jsonstream.Malformed("a row has the column %.60q, which the schema lacks", name)
	}
	value, err := d.in.Value()
	if err != nil {
		return err
	}
	return d.row.AddWire(column, value)
}

func (d *decoder) header(name []byte) error {
	m := &d.message
	switch string(name) {
	case "operation":
		return d.operation()
	case "control", "event":
		return d.control()
	case "txids":
		return d.decode("txids", &m.Transactions)
	case "tags":
		return d.decode("tags", &m.Tags)
	case "removed_tags":
		return d.decode("removed_tags", &m.RemovedTags)
	case "active_conditions":
		return d.decode("active_conditions", &m.Active)
	case "patterns":
		return d.decode("patterns", &m.Patterns)
	case "global_last_seen_lsn":
		return d.decode("global_last_seen_lsn", &m.LSN)
	case "xmin":
		return d.decode("xmin", &m.Snapshot.Min)
	case "xmax":
		return d.decode("xmax", &m.Snapshot.Max)
	case "xip_list":
		return d.decode("xip_list", &m.Snapshot.InProgress)
	}
	return d.in.Skip()
}

func (d *decoder) operation() error {
	value, err := d.in.Value()
	switch {
	case err != nil:
		return err
	case string(value) == `"insert"`:
		d.message.Kind = Insert
	case string(value) == `"update"`:
		d.message.Kind = Update
	case string(value) == `"delete"`:
		d.message.Kind = Delete
	default:
		return jsonstream.Malformed("a change has the unknown operation %.40q", []byte(value))
	}
	return nil
}

func (d *decoder) control() error {
	var name string
	err := d.decode("control", &name)
	switch name {
	case "up-to-date":
		d.message.Kind = UpToDate
	case "must-refetch":
		d.message.Kind = MustRefetch
	case "snapshot-end":
		d.message.Kind = SnapshotEnd
	case "move-in":
		d.message.Kind = MoveIn
	case "move-out":
		d.message.Kind = MoveOut
	}
	return err
}

func (d *decoder) decode(name string, into any) error {
	value, err := d.in.Value()
	if err == nil && json.Unmarshal(value, into) != nil {
		return jsonstream.Malformed("a message has %.40q for its %s", []byte(value), name)
	}
	return err
}
