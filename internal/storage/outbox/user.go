package outbox

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// userMark fits the end of a name that belongs to the user of a secret.
var userMark = regexp.MustCompile(`^ user=[0-9a-f]{32}$`)

const markLength = len(" user=") + 32

// UserOf returns the user's mark that ends an identity, or "" if its source has no secret.
func UserOf(identity string) string {
	if end := identity[max(0, len(identity)-markLength):]; userMark.MatchString(end) {
		return end
	}
	return ""
}

// ServerOf returns the server of an identity, which may end in a user's mark. of never gets that mark.
func ServerOf(identity string, of func(identity string) string) Server {
	user := UserOf(identity)
	return Server{Name: of(strings.TrimSuffix(identity, user)) + user, User: user, Of: of}
}

// For returns the server as the user with a digest of 16 bytes has it.
func (s Server) For(digest []byte) Server {
	s.User = fmt.Sprintf(" user=%x", digest)
	s.Name += s.User
	return s
}

// has reports whether a stored identity or name is of this server and of its user.
func (s Server) has(name string) bool {
	return name == s.Name || ServerOf(name, s.Of).Name == s.Name
}

// Own gives the server's user the copies and outboxes of that server which format 1 stored. That
// format did not tell users apart, so they go to the first who comes.
func (s Server) Own(tx sqlite.Querier, collection, scope string) error {
	if s.Name == "" {
		return nil
	}
	identities, err := store.Unowned(tx, collection, scope)
	if err != nil {
		return err
	}
	var servers []string
	if err := tx.Select(&servers, `SELECT server FROM outboxes WHERE collection = ? AND scope = ? AND unowned`, collection, scope); err != nil {
		return err
	}
	// Format 1 named an outbox by an identity, so one list has both.
	for _, name := range slices.Concat(identities, servers) {
		if !s.has(name + s.User) {
			continue
		}
		if err := store.Own(tx, collection, scope, name, s.User); err != nil {
			return err
		}
		_, err := tx.Exec(`UPDATE OR IGNORE outboxes SET server = server || ?, unowned = 0
			WHERE collection = ? AND scope = ? AND server = ? AND unowned`, s.User, collection, scope, name)
		if err != nil {
			return err
		}
	}
	return nil
}
