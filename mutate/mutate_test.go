package mutate_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/mutate"
)

// recorder is a Tx that notes its writes.
type recorder struct {
	mutate.Tx
	wrote string
}

func (r *recorder) note(op, table, key string, row any) error {
	text, err := json.Marshal(row)
	r.wrote += fmt.Sprintf("%s %s/%s %s", op, table, key, text)
	return err
}

func (r *recorder) Insert(_ context.Context, table, key string, row any) error {
	return r.note("insert", table, key, row)
}

func (r *recorder) Patch(_ context.Context, table, key string, fields any) error {
	return r.note("patch", table, key, fields)
}

func (r *recorder) Delete(_ context.Context, table, key string) error {
	return r.note("delete", table, key, nil)
}

// A server finds a built-in by its name, and has only the JSON of its arguments.
func TestBuiltinsRunFromTheirNameAndJSON(t *testing.T) {
	byName := map[string]mutate.Mutator{}
	for _, m := range mutate.Builtins() {
		byName[m.Name()] = m
	}
	for _, c := range []struct {
		call        mutate.Call
		sent, wrote string
	}{
		{mutate.Insert("t", "1", map[string]uint64{"n": 1<<63 + 1}), `insert {"table":"t","key":"1","value":{"n":9223372036854775809}}`, `insert t/1 {"n":9223372036854775809}`},
		{mutate.Update("", "1", map[string]any{"n": nil}), `update {"key":"1","value":{"n":null}}`, `patch /1 {"n":null}`},
		{mutate.Delete("t", ""), `delete {"table":"t","key":""}`, `delete t/ null`},
	} {
		name := c.call.Mutator.Name()
		args, err := json.Marshal(c.call.Args)
		if sent := name + " " + string(args); err != nil || sent != c.sent {
			t.Errorf("sent %s (%v), want %s", sent, err, c.sent)
		}
		tx := &recorder{}
		if err := byName[name].Run(t.Context(), tx, args); err != nil || tx.wrote != c.wrote {
			t.Errorf("wrote %s (%v), want %s", tx.wrote, err, c.wrote)
		}
	}
}

func TestRunReturnsWhatWentWrong(t *testing.T) {
	errOdd := errors.New("odd")
	m := mutate.Define("halve", func(_ context.Context, _ mutate.Tx, n int) error {
		if 2/n == 2 {
			return errOdd
		}
		return nil
	})
	run := func(args string) error { return m.Run(t.Context(), nil, json.RawMessage(args)) }
	if err := run("2"); err != nil {
		t.Error(err)
	}
	if err := run("1"); !errors.Is(err, errOdd) {
		t.Errorf("got %v, want the mutator's own error", err)
	}
	for args, want := range map[string]string{"0": `"halve" panicked`, `"2"`: `the arguments of "halve"`, "": `the arguments of "halve"`} {
		if err := run(args); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with %q got %v, want %s", args, err, want)
		}
	}
}
