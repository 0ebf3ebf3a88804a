package pushpull

import (
	"encoding/json"

	"github.com/claimcache/claimcache/internal/base/spool"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/internal/remote/wire"
)

// A sink takes the operations of a patch. Each is valid only during the call.
type sink func(*wire.Operation) error

// A response reads the answer to a pull, whose members come in any order.
type response struct {
	from  json.RawMessage             // the cookie sent
	each  sink                        // gets the patch as it comes, once the cookie is known to be new
	early spool.Queue[wire.Operation] // gets a patch that comes before its cookie

	cookie      json.RawMessage
	changes     map[string]int64
	refusals    []wire.Refusal
	unexplained map[string]int64
	ends        []wire.End
	list        string
	failure     wire.Failure
	hasPatch    bool
	operations  int
}

func (r *response) isNew() bool {
	return compareCookies(r.cookie, r.from) >= 0 && !sameCookie(r.cookie, r.from)
}

func (r *response) read(d *jsonstream.Decoder) error {
	if err := d.Object(func(name string) error { return r.member(d, name) }); err != nil {
		return err
	}
	switch err := d.End(); {
	case err != nil || r.failure.Error != "":
		return err
	case r.cookie == nil:
		return jsonstream.Malformed("the response to a pull has no cookie")
	case r.changes == nil:
		return jsonstream.Malformed("the response to a pull has no lastMutationIDChanges")
	case !r.hasPatch:
		return jsonstream.Malformed("the response to a pull has no patch")
	}
	return nil
}

func (r *response) member(d *jsonstream.Decoder, name string) error {
	if name == "cookie" && r.cookie != nil || name == "patch" && r.hasPatch {
		return jsonstream.Malformed("the response to a pull has its %s twice", name)
	}
	switch name {
	case "cookie":
		if err := jsonstream.Decode(d, name, &r.cookie); err != nil {
			return err
		}
		return checkCookie(r.cookie)
	case "patch":
		return r.patch(d)
	case "lastMutationIDChanges":
		return jsonstream.Decode(d, name, &r.changes)
	case "refusals":
		return jsonstream.Decode(d, name, &r.refusals)
	case "unexplained":
		return jsonstream.Decode(d, name, &r.unexplained)
	case "ends":
		return jsonstream.Decode(d, name, &r.ends)
	case "list":
		return jsonstream.Decode(d, name, &r.list)
	case "queries":
		return jsonstream.Decode(d, name, &r.failure.Queries)
	case "error":
		return jsonstream.Decode(d, name, &r.failure.Error)
	case "versionType":
		return jsonstream.Decode(d, name, &r.failure.VersionType)
	case "detail":
		return jsonstream.Decode(d, name, &r.failure.Detail)
	}
	return d.Skip()
}

func (r *response) patch(d *jsonstream.Decoder) error {
	r.hasPatch = true
	each := r.each
	switch {
	case r.cookie == nil && isNull(r.from):
		// Every cookie is new, but for a null one, with which a patch is an error.
	case r.cookie == nil:
		each = r.early.Add
	case !r.isNew():
		each = func(*wire.Operation) error { return nil }
	}
	op := new(wire.Operation)
	return d.Array(func() error {
		if err := readOperation(d, op); err != nil {
			return err
		}
		r.operations++
		return each(op)
	})
}

// readOperation reads member by member, so that a value may be as long and as deep as a row.
func readOperation(d *jsonstream.Decoder, op *wire.Operation) error {
	*op = wire.Operation{Value: op.Value[:0]}
	hasKey := false
	err := d.Members(func(name []byte) (err error) {
		switch string(name) {
		case "op":
			op.Op, err = text(d, "op")
		case "key":
			hasKey = true
			op.Key, err = text(d, "key")
		case "value":
			value, err := d.Value()
			op.Value = append(op.Value[:0], value...)
			return err
		case "merge":
			err = jsonstream.Decode(d, "merge", &op.Merge)
		case "constrain":
			err = jsonstream.Decode(d, "constrain", &op.Constrain)
		default:
			err = d.Skip()
		}
		return err
	})
	switch {
	case err != nil || op.Op == wire.OpClear:
		return err
	case op.Op != wire.OpPut && op.Op != wire.OpDel && op.Op != wire.OpUpdate:
		return jsonstream.Malformed("line %d: a patch has the unknown operation %q", d.Line(), op.Op[:min(len(op.Op), 40)])
	case !hasKey:
		return jsonstream.Malformed("line %d: a patch has %q with no key", d.Line(), op.Op)
	case op.Op == wire.OpPut && len(op.Value) == 0:
		return jsonstream.Malformed("line %d: a patch has a put with no value", d.Line())
	}
	return nil
}

func text(d *jsonstream.Decoder, name string) (string, error) {
	token, err := d.Token()
	if err != nil {
		return "", err
	}
	if token.Kind() != '"' {
		return "", jsonstream.Malformed("line %d: %s is %s, not a string", d.Line(), name, jsonstream.Describe(token.Kind()))
	}
	return token.String(), nil
}
