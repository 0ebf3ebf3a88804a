// Package zerowire has the messages of Zero's sync protocol, for its client and its server here.
//
// Each text frame of the WebSocket is a JSON array of a name and a body. A member that is absent
// is left out, since the stock client stops at a null.
package zerowire

import (
	"encoding/json"
	"errors"
	"fmt"
)

// The names of the messages that a client sends.
const (
	NameInit       = "initConnection"
	NameChange     = "changeDesiredQueries"
	NamePush       = "push"
	NameAck        = "ackMutationResponses"
	NameUpdateAuth = "updateAuth"
	NamePing       = "ping"
)

// The names of the messages that a server sends.
const (
	NameConnected      = "connected"
	NamePokeStart      = "pokeStart"
	NamePokePart       = "pokePart"
	NamePokeEnd        = "pokeEnd"
	NamePushResponse   = "pushResponse"
	NameTransformError = "transformError"
	NameError          = "error"
	NamePong           = "pong"
)

// NameDeleteClients is a client's report of clients that are gone, and the server's receipt for it.
const NameDeleteClients = "deleteClients"

// A Message is a text frame.
type Message struct {
	Name string
	Body json.RawMessage
}

// Encode returns the frame of a message.
func Encode[Body any](name string, body Body) ([]byte, error) {
	return json.Marshal([2]any{name, body})
}

// MarshalJSON gives the name and the body as a list.
func (m Message) MarshalJSON() ([]byte, error) { return Encode(m.Name, m.Body) }

// UnmarshalJSON reads a list of a name and a body.
func (m *Message) UnmarshalJSON(frame []byte) error {
	var parts [3]json.RawMessage // any more are not kept
	if err := json.Unmarshal(frame, &parts); err != nil {
		return fmt.Errorf("a message is a list of a name and a body: %w", err)
	}
	if parts[1] == nil || parts[2] != nil || json.Unmarshal(parts[0], &m.Name) != nil {
		return errors.New("a message is a list of a name and a body")
	}
	m.Body = parts[1]
	return nil
}

// The operations of the patches of queries, rows and mutations' results.
const (
	OpPut    = "put"
	OpDel    = "del"
	OpClear  = "clear"
	OpUpdate = "update" // only of rows
)

// Init is the body of initConnection.
type Init struct {
	Patch         List[QueryOp] `json:"desiredQueriesPatch"` // required, so never nil
	Schema        *Schema       `json:"clientSchema,omitempty"`
	ActiveClients List[string]  `json:"activeClients,omitempty"`
	Deleted       *Deleted      `json:"deleted,omitempty"`
}

// Change is the body of changeDesiredQueries.
type Change struct {
	Patch List[QueryOp] `json:"desiredQueriesPatch"`
}

// A QueryOp changes a set of queries, which are known by a hash of the client's choosing.
type QueryOp struct {
	Op   string          `json:"op"`
	Hash string          `json:"hash,omitempty"`
	Name string          `json:"name,omitempty"`
	Args json.RawMessage `json:"args,omitempty"` // a list, empty or of the one argument
	// TTL is how many milliseconds the query goes on syncing after its del.
	TTL *float64 `json:"ttl,omitempty"`
}

// A Schema lists the tables that a client knows.
type Schema struct {
	Tables map[string]Table `json:"tables"`
}

// A Table is one of a [Schema].
type Table struct {
	Columns    map[string]Column `json:"columns"`
	PrimaryKey []string          `json:"primaryKey,omitempty"`
}

// A Column is one of a [Table].
type Column struct {
	Type string `json:"type"` // string, number, boolean, json or null
}

// Deleted is the body of deleteClients.
type Deleted struct {
	Clients List[string] `json:"clientIDs,omitempty"`
	Groups  List[string] `json:"clientGroupIDs,omitempty"`
}

// Push is the body of push.
type Push struct {
	Group     string         `json:"clientGroupID"`
	Version   int            `json:"pushVersion"`
	RequestID string         `json:"requestID"`
	Timestamp float64        `json:"timestamp"`
	Mutations List[Mutation] `json:"mutations"`
}

// PushVersion is the only version of a [Push].
const PushVersion = 1

// Custom is the type of every [Mutation] that names a mutator.
const Custom = "custom"

// A Mutation is one of a [Push].
type Mutation struct {
	Type      string  `json:"type"`
	ID        int64   `json:"id"`
	Client    string  `json:"clientID"`
	Name      string  `json:"name"`
	Args      Args    `json:"args"` // the one argument, which may be null
	Timestamp float64 `json:"timestamp"`
}

// A MutationID names a mutation within its group. It is also the body of ackMutationResponses.
type MutationID struct {
	Client string `json:"clientID"`
	ID     int64  `json:"id"`
}

// UpdateAuth is the body of updateAuth.
type UpdateAuth struct {
	Token string `json:"auth"`
}

// Connected is the body of connected.
type Connected struct {
	Socket    string `json:"wsid"`
	Timestamp int64  `json:"timestamp,omitempty"`
}

// A QueryError says that one query is refused. The body of transformError is a list of them.
type QueryError struct {
	Error   string          `json:"error"`
	Hash    string          `json:"id"`
	Name    string          `json:"name"`
	Message string          `json:"message,omitempty"`
	Details json.RawMessage `json:"details,omitempty"`
}
