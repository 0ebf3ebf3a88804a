package cache_test

import (
	"errors"
	"testing"

	"github.com/claimcache/claimcache/cache"
)

func TestSQLRunsOneStatement(t *testing.T) {
	r := newWaitRig(t)
	for statement, want := range map[string]error{
		"SELECT 1; SELECT 2":                        cache.ErrNotSelect,
		"SELECT '--'; SELECT 2":                     cache.ErrNotSelect,
		"SELECT 1 /* ' */; -- '\nSELECT 2":          cache.ErrNotSelect,
		"SELECT 'a;''b' AS \"c;d\", 1 [;e], 2 `;f`": nil,
		"SELECT 1 -- ; a\n /* ; b\n */ ;; /* ; c":   nil,
	} {
		var got error
		for _, err := range r.DB.SQL(r.Ctx, statement, nil) {
			got = err
		}
		if !errors.Is(got, want) {
			t.Errorf("%q gave %v, want %v", statement, got, want)
		}
	}
}
