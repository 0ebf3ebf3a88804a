package zerowire

import "encoding/json"

// PokeStart is the body of pokeStart.
type PokeStart struct {
	ID   string  `json:"pokeID"`
	Base *string `json:"baseCookie"` // nil for a client with no cookie
}

// PokeEnd is the body of pokeEnd.
type PokeEnd struct {
	ID     string `json:"pokeID"`
	Cookie string `json:"cookie"`
	Cancel bool   `json:"cancel,omitempty"`
}

// PokePart is the body of pokePart. The stock client applies its rows last, and a clear among
// them empties the whole store, with the got queries.
type PokePart struct {
	ID      string               `json:"pokeID"`
	Applied map[string]int64     `json:"lastMutationIDChanges,omitempty"`
	Desired map[string][]QueryOp `json:"desiredQueriesPatches,omitempty"`
	Got     []QueryOp            `json:"gotQueriesPatch,omitempty"`
	Rows    []RowOp              `json:"rowsPatch,omitempty"`
	Results []ResultOp           `json:"mutationsPatch,omitempty"`
	// Unexplained is the authority's own. It has, by client, the last ID that may have been refused though no result says so.
	Unexplained map[string]int64 `json:"unexplained,omitempty"`
}

// A RowOp changes the client's rows. A put has no key but the key's columns in its value.
type RowOp struct {
	Op    string          `json:"op"`
	Table string          `json:"tableName,omitempty"`
	Value json.RawMessage `json:"value,omitempty"` // of a put
	ID    json.RawMessage `json:"id,omitempty"`    // of a del or an update: the key's columns
	// An update sets the columns of Merge. If it has Constrain, it keeps only the columns listed there.
	Merge     json.RawMessage `json:"merge,omitempty"`
	Constrain []string        `json:"constrain,omitempty"`
}

// A ResultOp puts the result of a mutation, or deletes one that has been acknowledged.
type ResultOp struct {
	Op       string      `json:"op"`
	Mutation *Outcome    `json:"mutation,omitempty"` // of a put
	ID       *MutationID `json:"id,omitempty"`       // of a del
}

// An Outcome is a mutation's result, with its ID.
type Outcome struct {
	ID     MutationID `json:"id"`
	Result Result     `json:"result"`
}

// PushResponse is the body of pushResponse, which repeats results for the socket's own client. It confirms nothing.
type PushResponse struct {
	Mutations []Outcome `json:"mutations"`
}

// A Result is a refusal if it has an Error, and otherwise what the mutator returned.
type Result struct {
	Error   string          `json:"error,omitempty"`
	Message string          `json:"message,omitempty"`
	Details json.RawMessage `json:"details,omitempty"`
	Data    json.RawMessage `json:"data,omitempty"`
}

// AppError is the Error of a [Result] or a [QueryError] that the app's own code has refused.
const AppError = "app"

// Unexplained is the code in the details of a result that stands in for one which the authority no longer has.
const Unexplained = "claimcache.unexplained"
