// What the manual's fragments take for granted. It is type-checked, and never run.
package manual

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/resume"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
	"github.com/claimcache/claimcache/source/poll"
	"github.com/claimcache/claimcache/source/powersync"
	"github.com/claimcache/claimcache/source/pushpull"
	"github.com/claimcache/claimcache/source/rxdb"
	"github.com/claimcache/claimcache/source/trailbase"
	"github.com/claimcache/claimcache/source/zero"
)

type (
	Todo   struct{ Title string }
	User   struct{}
	Issue  struct{}
	Rename struct{ ID, Title string }
)

var (
	ctx    context.Context
	err    error
	db     *cache.DB
	run    *cache.Run
	todos  cache.Collection[Todo]
	src    source.Source
	server *authority.Server
	tx     mutate.Tx

	add    mutate.Definition[Todo]
	rename mutate.Definition[Rename]

	path, url, userID string
	txid              uint64
	key               [32]byte
)

// The app's own code.
var (
	api struct {
		Apply      func(ctx context.Context, key, name string, args json.RawMessage) (txid uint64, err error)
		Todos      func(context.Context, query.Filter) ([]Todo, error)
		ErrInvalid error
	}
	admitted   func(*campaign.T, any) (bool, error)
	confirm    func(question string) bool
	encrypted  func([32]byte) cache.OpenOption
	fetchSince func(token []byte) ([]source.Change, []byte)
	fetchToken func(context.Context) (string, error)
	render     func([]Todo)
	signIn     func(context.Context) (source.Credentials, error)
	upload     func(context.Context, source.Mutation) error
	validToken func() string
	verify     func(token string) (userID string, err error)
)
