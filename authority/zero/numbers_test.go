package zero_test

import (
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/query"
)

// The client would round it, and then ask for rows at or after a number that the row does not have.
func TestALongDecimalFailsTheQueriesThatHaveIt(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{})
	r.write("tasks/1", `{"id":1,"cost":0.10000000000000000555}`, "tasks/2", `{"id":2,"cost":1.000000000000000001}`)
	ann := r.tab("ann", "g", "c")
	ann.Schema.Tables["tasks"].Columns["cost"] = zerowire.Column{Type: "number"}
	ann.connect(put("float", query.ByKey("1").From("tasks")), put("long", query.ByKey("2").From("tasks")))
	ann.has("float", "tasks/1")
	r.contains(ann.Refused["long"], "would change the number")
}
