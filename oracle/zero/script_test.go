package zero_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/zerotest"
)

// A script is a process of Node that answers one request after another.
type script struct {
	mu  sync.Mutex
	in  *json.Encoder
	out *json.Decoder
}

func startScript(t testing.TB, name string, args ...string) *script {
	described, _ := json.Marshal(tables)
	cmd := zerotest.Node(t, filepath.Join("lanes", name), append([]string{string(described)}, args...)...)
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	must(t, errors.Join(inErr, outErr, cmd.Start()))
	t.Cleanup(func() {
		_ = stdin.Close()
		if err := cmd.Wait(); err != nil || t.Failed() {
			t.Logf("%s ended with %v, and said:\n%.4000s", name, err, &complaints)
		}
	})
	return &script{in: json.NewEncoder(stdin), out: json.NewDecoder(stdout)}
}

func ask[Answer, Request any](s *script, request Request) (Answer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var reply struct {
		Value Answer
		Error string
	}
	if err := errors.Join(s.in.Encode(request), s.out.Decode(&reply)); err != nil {
		return reply.Value, fmt.Errorf("the script has ended: %w", err)
	}
	if reply.Error != "" {
		return reply.Value, errors.New(reply.Error)
	}
	return reply.Value, nil
}

// zql returns the canonical answers of Zero's engine.
func zql[Row any](t testing.TB, engine *script, rows map[string][]Row, queries []spec) (answers []string) {
	results, err := ask[[]json.RawMessage](engine, struct {
		Rows    map[string][]Row
		Queries []spec
	}{rows, append([]spec{}, queries...)})
	must(t, err)
	for _, result := range results {
		answers = append(answers, canonical(result))
	}
	return answers
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
