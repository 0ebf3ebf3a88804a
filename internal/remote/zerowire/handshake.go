package zerowire

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/url"
)

// TextVersion is the last version of the protocol in which every poke is text.
const TextVersion = 51

// The parameters of the URL that opens a socket, at sync/vN/connect.
const (
	ParamGroup     = "clientGroupID"
	ParamClient    = "clientID"
	ParamUser      = "userID"
	ParamCookie    = "baseCookie"
	ParamSocket    = "wsid"
	ParamTimestamp = "ts"
	ParamApplied   = "lmid"
)

// A Hello travels as the socket's subprotocol, the only header that a browser lets a page set.
type Hello struct {
	Init  *Message `json:"initConnectionMessage,omitempty"`
	Token string   `json:"authToken,omitempty"`
}

// Subprotocol returns h as the value of Sec-WebSocket-Protocol.
func (h Hello) Subprotocol() (string, error) {
	text, err := json.Marshal(h)
	return url.QueryEscape(base64.StdEncoding.EncodeToString(text)), err
}

// errHello quotes nothing of the value, which holds a token.
var errHello = errors.New("the Sec-WebSocket-Protocol header is not Zero's: percent-encoded base64 of a JSON object")

// ParseHello reads the value of Sec-WebSocket-Protocol.
func ParseHello(subprotocol string) (Hello, error) {
	encoded, err := url.PathUnescape(subprotocol)
	if err != nil {
		return Hello{}, errHello
	}
	text, err := base64.StdEncoding.DecodeString(encoded)
	var h Hello
	if err != nil || json.Unmarshal(text, &h) != nil {
		return Hello{}, errHello
	}
	return h, nil
}
