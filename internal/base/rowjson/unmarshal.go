package rowjson

import (
	"encoding/json"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// asStandard is built once, since it caches what it learns of each type. The library's Number
// is not the standard one, which it would take for a plain string.
var asStandard = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv2.WithUnmarshalers(
	jsonv2.UnmarshalFromFunc(func(d *jsontext.Decoder, n *json.Number) error { return (*jsonv1.Number)(n).UnmarshalJSONFrom(d) }),
))

// Unmarshal is [json.Unmarshal], three times as fast, but for the differences in docs/guide/reading.md.
// It does without package unsafe, through which faster decoders hide strings from the collector.
func Unmarshal[T any](text []byte, into *T) error { return jsonv2.Unmarshal(text, into, asStandard) }
