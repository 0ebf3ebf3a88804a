package zero

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// checkNumbers fails if JSON has an integer or a long decimal that zero-cache would change on its way
// to the API server, since it reads every number as a double.
func checkNumbers(text []byte) error { return checkValue(gjson.ParseBytes(text)) }

func checkValue(value gjson.Result) (err error) {
	switch {
	case value.Type == gjson.JSON:
		value.ForEach(func(_, member gjson.Result) bool {
			err = checkValue(member)
			return err == nil
		})
	case value.Type != gjson.Number:
	case strings.ContainsAny(value.Raw, ".eE"):
		n, _ := query.ParseValue([]byte(value.Raw)) // it is JSON
		if rowjson.Rounded(n) != n {
			err = fmt.Errorf("zero-cache would round the decimal %.40s; pass it as a string, or round it to a float64", value.Raw)
		}
	case strconv.FormatFloat(value.Num, 'f', -1, 64) != value.Raw:
		err = fmt.Errorf("zero-cache would round the integer %.40s; pass it as a string", value.Raw)
	}
	return err
}
