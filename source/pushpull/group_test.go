package pushpull_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/pushpull"
)

// reports makes one pull, and returns what that tells of mutations.
func (p *puller) reports(members string) (string, error) {
	p.replies <- reply{body: `{"patch":[],` + members + `}`}
	result, err := p.conn.Pull(p.ctx, source.Request{Token: p.token, Client: p.client}, p)
	if err == nil {
		p.token = result.Token
	}
	return fmt.Sprint(result.Clients, result.Refused, result.Unexplained), err
}

func TestAPullReportsOnEachClientOfTheGroup(t *testing.T) {
	p := newPuller(t, false)
	for _, step := range []struct{ members, want string }{
		{
			`"cookie":2,"lastMutationIDChanges":{"c":2,"d":9,"idle":0},"unexplained":{"d":3,"unlisted":4},"refusals":[
				{"clientID":"d","id":4,"reason":"sold out","code":"none_left"},{"clientID":"c","id":2,"reason":"no\u001b"},
				{"clientID":"c","id":3,"reason":"early"},{"clientID":"unlisted","id":1,"reason":"forgotten"}]`,
			`map[c:2 d:9] [{4 sold out none_left d} {2 no\x1b  c}] map[d:3]`,
		},
		{ // A stock server may list every client each time.
			`"cookie":3,"lastMutationIDChanges":{"c":2,"d":10},"unexplained":{"d":3},"refusals":[{"clientID":"d","id":4,"reason":"sold out"}]`,
			`map[d:10] [] map[]`,
		},
		{`"cookie":3,"lastMutationIDChanges":{"d":11}`, `map[] [] map[]`}, // The old cookie confirms nothing.
	} {
		if got, err := p.reports(step.members); err != nil || got != step.want {
			t.Errorf("%s\n gave %s, %v\n want %s", step.members, got, err, step.want)
		}
	}
	if _, err := p.reports(`"cookie":4,"lastMutationIDChanges":{"d":9}`); err == nil || !strings.Contains(err.Error(), "from 10 to 9") {
		t.Errorf("a client that went backwards gave %v", err)
	}
}

func TestATokenDoesNotGrowWithTheGroup(t *testing.T) {
	p := newPuller(t, false)
	var sizes []int
	for cookie := 10; cookie < 40; cookie++ {
		_, err := p.reports(fmt.Sprintf(`"cookie":%d,"lastMutationIDChanges":{"start %[1]d":1}`, cookie))
		p.must(err)
		sizes = append(sizes, len(p.token))
	}
	if sizes[29] != sizes[15] {
		t.Errorf("the sizes are %v", sizes)
	}
}

func TestWhatAnOlderReleasesLoadLearntIsReported(t *testing.T) {
	p := newPuller(t, false)
	p.token = []byte(`{"format":1,"client":"c","cookie":1,"applied":3,"unreported":{"applied":3,"refused":[{"Number":2,"Reason":"no"}]}}`)
	if got, err := p.reports(`"cookie":1,"lastMutationIDChanges":{}`); err != nil || got != `map[c:3] [{2 no  c}] map[]` {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestAPushMixesClientsUnderTheirGroup(t *testing.T) {
	p := newPuller(t, false)
	_, err := p.conn.(source.Pusher).Push(p.ctx, []source.Mutation{
		{Group: "g", Client: "g", Number: 7, Name: "m", Args: json.RawMessage(`"<b>"`)},
		{Group: "g", Client: "new", Number: 1, Name: "m"},
	})
	p.must(err)
	sent := receive(p.rig, p.pushes)
	if push := sent.push(); push.ClientGroupID != "g" || push.Mutations[0].ClientID != "g" || push.Mutations[1].ClientID != "new" || !strings.Contains(string(sent.body), `"<b>"`) {
		t.Errorf("pushed %s", sent.body)
	}
}

func TestAQuerysArgumentsAreSentAsGiven(t *testing.T) {
	s := newScript(t)
	s.server.Queries = []pushpull.Query{{Name: "tagged", Args: []any{"<b>&\u2028", json.Number("1.50")}}}
	s.must(s.pull(patch(1)))
	if sent := receive(s.rig, s.pulls).body; !strings.Contains(string(sent), "[\"<b>&\u2028\",1.50]") {
		t.Errorf("pulled with %s", sent)
	}
}
