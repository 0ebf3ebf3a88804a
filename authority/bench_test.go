package authority_test

import (
	"bytes"
	"fmt"
	"net/http"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/wire"
)

// BenchmarkAuthority times single requests on a large table. Package bench has many clients at once.
func BenchmarkAuthority(b *testing.B) {
	for _, kind := range []string{"sqlite", "postgres"} {
		b.Run(kind, func(b *testing.B) {
			s := newPlace(b, kind).open(b, authority.Config{})
			data := rows{}
			for i := range 100_000 {
				data[fmt.Sprint("t/", i)] = `{"title":"Pack the tent and the stove","list":4,"done":false}`
			}
			write(b, s, data)
			b.Run("push of 100", func(b *testing.B) { benchmarkPush(b, s, 100) })
			c := newClient(b, s, "ann", "reader")
			b.Run("first pull", func(b *testing.B) { benchmarkPull(b, c) })
			c.pull()
			b.Run("idle pull", func(b *testing.B) { benchmarkPull(b, c) })
			write(b, s, rows{"t/7": `{"done":true}`})
			b.Run("pull of one change", func(b *testing.B) { benchmarkPull(b, c) })
		})
	}
}

func benchmarkPush(b *testing.B, s *authority.Server, size int64) {
	c := newClient(b, s, "ann", b.Name())
	c.want().pull()
	for batch := make([]wire.Mutation, size); b.Loop(); {
		for i := range batch {
			c.last++
			batch[i] = call(c.last, "increment", fmt.Sprint("counter", i))
		}
		c.push(batch...).ok(b)
	}
}

func benchmarkPull(b *testing.B, c *client) {
	body := marshal(wire.PullRequest{PullVersion: 1, ClientGroupID: c.group, Cookie: c.cookie})
	for b.Loop() {
		w := request(c.server, c.user, http.MethodPost, wire.PullPath, bytes.NewReader(body))
		equal(b, "a patch", bytes.HasSuffix(w.Body.Bytes(), []byte("]}")), true)
	}
}
