package postgres

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/source"
)

func TestAMessageThatIsCutShortOrOutOfPlaceIsMalformed(t *testing.T) {
	frame := "w" + string(make([]byte, 24))
	insert := frame + "I\x00\x00\x00\x01N\x00\x01t\x00\x00\x00\x02ab"
	for n := range len(insert) + 1 { // the whole of it is outside any transaction
		r := &receiver{stream: &stream{backlog: newBacklog(0)}}
		if err := r.handle(&pgproto3.CopyData{Data: []byte(insert[:n])}); !errors.Is(err, source.ErrMalformed) || r.backlog.ready() {
			t.Errorf("the first %d bytes gave %v", n, err)
		}
	}
}

func TestABacklogRewindsOnlyToWhatItStillHas(t *testing.T) {
	b := newBacklog(0)
	for _, commit := range []lsn{10, 20, 20, 30} {
		b.add(event{commit: commit, bytes: backlogBytes / 2})
		if e, found, err := b.take(t.Context(), endOfLog, nil); !found || e.commit != commit {
			t.Fatalf("took %v, %v", e, err)
		}
	}
	if !b.rewind(21) {
		t.Error("the last transaction is not kept")
	}
	if e, found, _ := b.take(t.Context(), 31, nil); !found || e.commit != 30 {
		t.Errorf("took %v again", e)
	}
	if b.rewind(20) {
		t.Error("it rewinds to a transaction of which it has forgotten a part")
	}
}

// A server that is blocked in sending rows is not idle, so no other timeout applies to it.
func TestTheServerBoundsItsWaitForAReaderThatHasFrozen(t *testing.T) {
	config, err := parseURL(pgtest.URL(t))
	if err != nil {
		t.Fatal(err)
	}
	reader := link{config: forReading(config)}
	defer reader.close()
	sql, err := reader.get(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var bounded bool
	err = sql.QueryRow(t.Context(), "SELECT reset_val::int > 0 FROM pg_settings WHERE name = 'tcp_user_timeout'").Scan(&bounded)
	if err != nil || !bounded {
		t.Errorf("the reader has no tcp_user_timeout: %v", err)
	}
}
