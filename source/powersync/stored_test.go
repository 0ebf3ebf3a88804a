package powersync

import (
	"reflect"
	"testing"

	"github.com/claimcache/claimcache/source"
)

// This row is as the first release stored it.
func TestStoredVersionsAreRead(t *testing.T) {
	row := source.Row{Value: []byte(`{"v":2}`), Holders: []string{"b", "a"}, Meta: []byte(
		"\x01\xa5\xc6\x88\xa1\xc8\x9c\xa7\xf9\xcb\x01\xac\x02\x00" + "\x00\x8c\xd9\x87\xb0\xc8\x89\xf7\xb1\xaf\x01\x05\x01\x07" + `{"v":1}`)}
	want := versions{{"b", originOf(""), 300, []byte(`{"v":2}`)}, {"a", originOf("a"), 5, []byte(`{"v":1}`)}}
	if got, err := versionsOf(row); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
}
