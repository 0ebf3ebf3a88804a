package notice_test

import (
	"fmt"

	"github.com/claimcache/claimcache/notice"
)

// A client that keeps rows in its own memory clears them as it binds, and drops those that a
// notice names.
func ExampleRouter() {
	rows := map[string]string{}
	forget := func(n notice.Notice) {
		if n.Keys == nil {
			clear(rows)
		}
		for _, key := range n.Keys[""] {
			delete(rows, key)
		}
	}
	var router notice.Router
	router.Bind("second generation", 0, func() { rows = map[string]string{"a": "Pack", "b": "Leave"} })

	late := notice.Notice{PhysicalID: "first generation", Version: 9, Reset: true}
	fmt.Println(router.Route(late, forget), rows)
	news := notice.Notice{PhysicalID: "second generation", Version: 1, Keys: map[string][]string{"": {"a"}}}
	fmt.Println(router.Route(news, forget), rows)
	// Output:
	// false map[a:Pack b:Leave]
	// true map[b:Leave]
}
