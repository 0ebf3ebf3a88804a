package authority

import (
	"bytes"
	"compress/flate"
	"encoding/json"
	"io"
)

// AsFormat1 returns a cookie with a short view as format 1 wrote it, which named every view by its text alone.
func AsFormat1(s *Server, raw json.RawMessage) (json.RawMessage, error) {
	c, _ := s.cookies.read(raw)
	text, err := io.ReadAll(flate.NewReader(bytes.NewReader(c.packed)))
	c.View = tagOf(text)
	return s.cookies.write(c), err
}

// QueuedPushes returns how many pushes are waiting for a transaction, or are in one.
func (s *Server) QueuedPushes() int {
	s.pushes.mu.Lock()
	defer s.pushes.mu.Unlock()
	return len(s.pushes.waiting)
}
