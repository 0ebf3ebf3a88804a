package generation_test

import (
	"encoding/json"
	"fmt"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/source"
)

// The code that turns a server's answer into a commit needs no file, and so can be tested alone.
func ExampleCommit() {
	var answer struct {
		Cursor string
		Todos  map[string]json.RawMessage
	}
	err := json.Unmarshal([]byte(`{"cursor": "17", "todos": {"a": {"title":"Pack"}}}`), &answer)

	commit := generation.Commit{Token: []byte(answer.Cursor)}
	for key, todo := range answer.Todos {
		commit.Changes = append(commit.Changes, source.Change{Op: source.Put, Key: key, Value: todo})
	}
	fmt.Printf("%s up to %s, %v\n", commit.Changes[0].Value, commit.Token, err)
	// Output: {"title":"Pack"} up to 17, <nil>
}

func ExampleRotation_Role() {
	awake := generation.Rotation{From: "g1", Live: true, Head: "g1"}
	overslept := generation.Rotation{From: "g1", Live: false, Head: "g1"}
	fmt.Println(awake.Role(), overslept.Role())
	// Output: head private
}
