package zerowire

// A Kind says what an [Error] is about, and so what a client does next.
type Kind string

// The kinds of error.
const (
	AuthInvalidated           Kind = "AuthInvalidated"
	ClientNotFound            Kind = "ClientNotFound"
	Internal                  Kind = "Internal"
	InvalidBaseCookie         Kind = "InvalidConnectionRequestBaseCookie"
	InvalidConnectionRequest  Kind = "InvalidConnectionRequest"
	InvalidMessage            Kind = "InvalidMessage"
	InvalidPush               Kind = "InvalidPush"
	PushFailed                Kind = "PushFailed"
	Rebalance                 Kind = "Rebalance"
	Rehome                    Kind = "Rehome"
	SchemaVersionNotSupported Kind = "SchemaVersionNotSupported"
	ServerOverloaded          Kind = "ServerOverloaded"
	TransformFailed           Kind = "TransformFailed"
	Unauthorized              Kind = "Unauthorized"
	VersionNotSupported       Kind = "VersionNotSupported"
)

// The origins of an [Error]. The stock client stops at one that has none.
const (
	FromCache = "zeroCache"
	FromApp   = "server"
)

// OutOfOrder is the Reason of a [PushFailed] whose mutation is not the client's next.
const OutOfOrder = "oooMutation"

// Error is the body of error. The server closes the socket after it.
type Error struct {
	Kind    Kind   `json:"kind"`
	Message string `json:"message"`
	Origin  string `json:"origin,omitempty"`

	// These come with PushFailed and TransformFailed. Status is that of the app's server.
	Reason    string       `json:"reason,omitempty"`
	Status    int          `json:"status,omitempty"`
	Mutations []MutationID `json:"mutationIDs,omitzero"`

	// These come with Rehome, Rebalance and ServerOverloaded.
	MinBackoff      float64           `json:"minBackoffMs,omitempty"`
	ReconnectParams map[string]string `json:"reconnectParams,omitempty"`
}
