package authority

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"strings"
	"sync"

	"github.com/claimcache/claimcache/authority/internal/store"
)

const cookiePrefix = "v" // it sorts after any number that an earlier server gave out

// A cookie says which rows a client holds, so that the server need remember only long queries.
type cookie struct {
	label
	sealed
	packed []byte // see packing
}

// A label is readable without the secret, so that a server which has lost its data can
// still give a higher cookie. Its bytes are the cookie's order.
type label struct {
	Era     uint32 // rises when a client starts over on a server that went backwards
	Version int64
	Step    uint32 // rises when only the view changes
	Group   tag
	Salt    [16]byte
}

// sealed is encrypted with the view, which may tell of permissions, and which a client
// could otherwise forge to learn the keys of hidden rows from their deletes.
type sealed struct {
	Stamp      int64
	User, View tag
}

type tag [16]byte

func tagOf[T string | []byte](text T) tag {
	sum := sha256.Sum256([]byte(text))
	return tag(sum[:16])
}

func (c cookie) commit() store.Commit { return store.Commit{Version: c.Version, Stamp: c.Stamp} }

// A cookieJar writes and reads the cookies of one store.
type cookieJar struct {
	secret      []byte
	compressors sync.Pool
}

// textEncoding is base 64 with its letters in ascending order, so text sorts as its bytes do.
func textEncoding() *base64.Encoding {
	return base64.NewEncoding("-0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz").WithPadding(base64.NoPadding)
}

// cipher has a key of its own for each label, so a fixed nonce is safe.
func (j *cookieJar) cipher(label []byte) (aead cipher.AEAD, nonce []byte) {
	key := hmac.New(sha256.New, j.secret)
	key.Write(label)
	block, _ := aes.NewCipher(key.Sum(nil)) // 32 bytes are a key
	aead, _ = cipher.NewGCM(block)          // and AES has the block size
	return aead, make([]byte, aead.NonceSize())
}

// saltBytes is not the length of a label, so a sealed note can never be taken for a cookie.
const saltBytes = 16

// seal makes a note that only replicas can read, or forge.
func (j *cookieJar) seal(note []byte) []byte {
	salt := make([]byte, saltBytes)
	rand.Read(salt)
	aead, nonce := j.cipher(salt)
	return aead.Seal(salt, nonce, note, nil)
}

func (j *cookieJar) unseal(sealed []byte) (note []byte, ours bool) {
	if len(sealed) < saltBytes {
		return nil, false
	}
	aead, nonce := j.cipher(sealed[:saltBytes])
	note, err := aead.Open(nil, nonce, sealed[saltBytes:], nil)
	return note, err == nil
}

func (j *cookieJar) write(c cookie) json.RawMessage {
	rand.Read(c.Salt[:])
	head, _ := binary.Append(nil, binary.BigEndian, c.label) // both have a fixed size
	body, _ := binary.Append(nil, binary.BigEndian, c.sealed)
	aead, nonce := j.cipher(head)
	text := textEncoding().AppendEncode([]byte(`"`+cookiePrefix), aead.Seal(head, nonce, append(body, c.packed...), nil))
	return append(text, '"')
}

// read returns as much of a cookie as it can: nothing, the label, or, if ours, all of it.
func (j *cookieJar) read(raw json.RawMessage) (c cookie, ours bool) {
	var text string
	if json.Unmarshal(raw, &text) != nil {
		return cookie{}, false
	}
	return j.readText(text)
}

func (j *cookieJar) readText(text string) (c cookie, ours bool) {
	if !strings.HasPrefix(text, cookiePrefix) {
		return cookie{}, false
	}
	data, err := textEncoding().DecodeString(text[len(cookiePrefix):])
	if err != nil {
		return cookie{}, false
	}
	n, err := binary.Decode(data, binary.BigEndian, &c.label)
	if err != nil {
		return cookie{}, false
	}
	aead, nonce := j.cipher(data[:n])
	body, err := aead.Open(nil, nonce, data[n:], nil)
	if err != nil {
		return c, false
	}
	n, err = binary.Decode(body, binary.BigEndian, &c.sealed)
	c.packed = body[n:]
	return c, err == nil
}
