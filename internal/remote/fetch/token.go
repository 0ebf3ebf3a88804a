package fetch

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// tokenFormat is in every token, so that one from a later release is not misread.
const tokenFormat = "1"

// ErrToken says that a resume token cannot be used. It wraps [source.ErrIncompatible].
var ErrToken = fmt.Errorf("%w: the resume token is not one that this adapter wrote", source.ErrIncompatible)

// EncodeToken returns a struct as a resume token: a JSON object that starts with its format.
// The struct must be one that encoding/json always accepts.
func EncodeToken[T any](fields T) []byte {
	object, _ := json.Marshal(fields)
	token := []byte(`{"format":` + tokenFormat)
	if len(object) <= len("{}") {
		return append(token, '}')
	}
	return append(append(token, ','), object[1:]...)
}

// DecodeToken reads what [EncodeToken] wrote, or fails with [ErrToken].
func DecodeToken[T any](token []byte) (T, error) {
	var fields, none T
	if json.Unmarshal(token, &fields) != nil || gjson.GetBytes(token, "format").Raw != tokenFormat {
		return none, ErrToken
	}
	return fields, nil
}

// SubsetDigest returns a short name for a subset, by which a token can refer to it.
func SubsetDigest(subset query.Query) string {
	text, _ := json.Marshal(subset) // it was stored as JSON
	return fmt.Sprintf("%.12x", sha256.Sum256(text))
}
