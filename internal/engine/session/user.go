package session

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"sync"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// Runs whose sources have different secrets, such as a key in the URL, are different users. Each
// has its own copy and its own outbox, because a digest of the secret ends the generation's
// identity and the outbox's server. The digest is slow and salted, so that the file does not help
// to guess the secret.
//
// These are part of the file's format.
const (
	digestRounds = 600_000
	digestBytes  = 16
)

// maxDigests bounds how many digests an open file remembers.
const maxDigests = 256

// digests spares each run after the first the time that a digest takes.
type digests struct {
	mu    sync.Mutex
	known map[[sha256.Size]byte][]byte // by a quick hash of the secret
}

func (d *digests) get(secret string) (digest []byte, found bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	digest, found = d.known[sha256.Sum256([]byte(secret))]
	return digest, found
}

func (d *digests) put(secret string, digest []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.known == nil || len(d.known) == maxDigests {
		d.known = map[[sha256.Size]byte][]byte{}
	}
	d.known[sha256.Sum256([]byte(secret))] = digest
}

// digest holds no lock while it does its slow work.
func (s *Store) digest(ctx context.Context, secret string) ([]byte, error) {
	if digest, found := s.digests.get(secret); found {
		return digest, nil
	}
	var salt []byte
	err := s.DB.Write(ctx, func(tx *sqlite.Tx) (err error) {
		salt, err = store.Salt(tx)
		return err
	})
	if err != nil {
		return nil, err
	}
	digest, err := pbkdf2.Key(sha256.New, secret, salt, digestRounds, digestBytes)
	if err != nil {
		return nil, err
	}
	s.digests.put(secret, digest)
	return digest, nil
}

// ForUser returns config with the copy and the outbox of whoever has a secret. The empty secret
// is a user too, whose names have no digest.
func (s *Store) ForUser(ctx context.Context, config Config, secret string) (Config, error) {
	if secret == "" {
		return config, nil
	}
	digest, err := s.digest(ctx, secret)
	if err != nil {
		return Config{}, err
	}
	config.Server = config.Server.For(digest)
	config.Fingerprint.Identity += config.Server.User
	return config, nil
}
