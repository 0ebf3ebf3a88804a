package electric

import (
	"reflect"
	"testing"
)

// This is a row's meta, and these are its holders, as the first release stored them.
func TestStoredMetaIsRead(t *testing.T) {
	meta, err := parseMeta([]byte(`{"t":["x/","/y"],"a":[true,false],"s":[750,2]}`))
	if want := (rowMeta{Tags: []string{"x/", "/y"}, Active: []bool{true, false}, Snapshot: mark{750, 2}}); err != nil || !reflect.DeepEqual(meta, want) {
		t.Errorf("got %v and %v, want %v", meta, err, want)
	}
	if got := meta.holders(); !reflect.DeepEqual(got, []string{"0:x", "1:y"}) {
		t.Errorf("its holders are %q", got)
	}
}
