package rxdb

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/source"
)

// maxRounds bounds the pushes of one attempt, for rows that others keep changing.
const maxRounds = 8

// A write is one row of a push. The server applies it if it has the assumed document, or none.
type write struct {
	Assumed *document `json:"assumedMasterState,omitempty"`
	New     document  `json:"newDocumentState"`
}

// A sender pushes one mutation at a time.
type sender struct {
	endpoint
	// The last attempt's mutation, and what it has yet to write. Going on from there keeps a
	// resolution whose reply was lost from being resolved again.
	key  string
	left []write
	// repeats says that the server may have applied a push of that mutation whose reply was lost.
	repeats bool
}

func (s *sender) send(ctx context.Context, m source.Mutation) (source.Receipt, error) {
	if s.key != m.Key || s.left == nil {
		writes, err := s.writes(m.Edits)
		if err != nil {
			return source.Receipt{}, source.Permanent(err)
		}
		s.key, s.left, s.repeats = m.Key, writes, m.Attempted
	}
	for round := 0; len(s.left) > 0; round++ {
		if round == maxRounds {
			return source.Receipt{}, fmt.Errorf("the document %.80q keeps changing on the server", s.left[0].New.key)
		}
		conflicts, err := s.push(ctx, s.left)
		if err != nil {
			s.repeats = s.repeats || !neverLeft(err)
			return source.Receipt{}, s.client.Redact(blame(err))
		}
		if err := s.settle(ctx, m, conflicts); err != nil {
			s.repeats = true // the rows that did not conflict are written, and will be pushed again
			return source.Receipt{}, err
		}
	}
	return source.Receipt{}, nil
}

// neverLeft reports whether a request failed before it had a connection.
func neverLeft(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial"
}

func (s *sender) writes(edits []source.Edit) (writes []write, err error) {
	for _, e := range edits {
		switch {
		case e.Table != "":
			return nil, fmt.Errorf(`an RxDB collection has only the table "", not %.80q`, e.Table)
		case e.Before == nil && e.After == nil:
			return nil, fmt.Errorf("the row %.80q was not stored, so there is nothing to base its change on", e.Key)
		}
		var assumed *document
		if e.Before != nil {
			before, err := fromRow(e.Before, s.server.Key, e.Key)
			if err != nil {
				return nil, err
			}
			assumed = &before
		}
		w, err := s.write(assumed, e.Key, e.After)
		if err != nil {
			return nil, err
		}
		writes = append(writes, w)
	}
	return writes, nil
}

// write replaces the assumed document by a row, or by its tombstone if that is nil.
func (s *sender) write(assumed *document, key string, row []byte) (write, error) {
	if row == nil {
		return write{assumed, document{key, assumed.row, true}}, nil
	}
	d, err := fromRow(row, s.server.Key, key)
	return write{assumed, d}, err
}

// push returns the server's document for each write that it did not apply, by key.
func (s *sender) push(ctx context.Context, writes []write) (map[string]document, error) {
	resp, err := s.call(ctx, fetch.Request{URL: s.url.JoinPath("push"), Body: writes})
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return readConflicts(jsonstream.New(resp.Body), s.server.Key, writes)
}

func readConflicts(in *jsonstream.Decoder, keyField string, writes []write) (map[string]document, error) {
	pushed, conflicts := map[string]bool{}, map[string]document{}
	for _, w := range writes {
		pushed[w.New.key] = true
	}
	err := readDocuments(in, keyField, func(d document) error {
		if !pushed[d.key] {
			return jsonstream.Malformed("the server reports a conflict for a document that was not pushed")
		}
		conflicts[d.key] = d
		return nil
	})
	if err != nil {
		return nil, err
	}
	return conflicts, in.End()
}

// blame leaves an error permanent only if the mutation is at fault, or the credentials. A
// wrong URL or schema version would otherwise refuse the whole outbox.
func blame(err error) error {
	if answer, ok := errors.AsType[*source.HTTPError](err); ok {
		switch answer.Status {
		case http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
			return err
		}
	}
	if errors.Is(err, source.ErrPermanent) {
		return errors.New(err.Error())
	}
	return err
}

// settle works out what is left to write after a push.
func (s *sender) settle(ctx context.Context, m source.Mutation, conflicts map[string]document) error {
	// A document that is as a write would leave it may be another client's work. That will do for a
	// built-in mutator, which states its values. Any other may have computed them, as an increment does.
	equalWillDo := s.repeats || m.Name == "insert" || m.Name == "update" || m.Name == "delete"
	byKey := map[string]source.Edit{}
	for _, e := range m.Edits {
		byKey[e.Key] = e
	}
	var left []write
	for _, w := range s.left {
		theirs, found := conflicts[w.New.key]
		if !found || equalWillDo && theirs.reflects(w) {
			continue
		}
		row, err := s.resolve(ctx, byKey[theirs.key], w.Assumed, theirs)
		if err != nil && len(m.Edits) > 1 {
			return fmt.Errorf("%w; a push is not atomic, so the mutation's other rows may have been written", err)
		} else if err != nil {
			return err
		}
		if w, err = s.write(&theirs, theirs.key, row); err != nil {
			return source.Permanent(fmt.Errorf("the conflict was resolved wrongly: %w", err))
		}
		if !theirs.reflects(w) {
			left = append(left, w)
		}
	}
	s.left = left
	return nil
}

func (s *sender) resolve(ctx context.Context, e source.Edit, assumed *document, theirs document) (json.RawMessage, error) {
	switch {
	case theirs.equals(assumed): // so no resolution would do better
		return nil, source.Permanent(fmt.Errorf("the server reports a conflict for the document %.80q, which has not changed; "+
			"it may have attachments, or lack a server-only field", e.Key))
	case e.Before == nil && theirs.deleted: // an insert must assume the tombstone, which is not stored
		return e.After, nil
	case s.server.Resolve == nil:
		return nil, source.Permanent(fmt.Errorf("conflict: the document %.80q has changed on the server", e.Key))
	}
	return s.server.Resolve(ctx, bytes.Clone(e.Before), bytes.Clone(e.After), bytes.Clone(theirs.live()))
}
