package message

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"amqp-supervisor/test/expect"
)

var sentAt = time.Date(2026, 1, 5, 10, 0, 0, 0, time.UTC)

func TestJSONOfEveryFieldType(t *testing.T) {
	for _, c := range []struct {
		value any
		want  string
	}{
		{nil, `null`}, {true, `true`},
		{int8(-8), `-8`}, {int16(-16), `-16`}, {int32(-32), `-32`}, {int64(math.MinInt64), `-9223372036854775808`},
		{uint8(255), `255`}, {uint16(65535), `65535`}, {uint32(math.MaxUint32), `4294967295`},
		{float32(0.1), `0.1`}, {1e21, `1e+21`}, {math.NaN(), `"NaN"`}, {float32(math.Inf(-1)), `"-Inf"`},
		{Decimal{Scale: 2, Value: -1999}, `-1999e-2`},
		{"\"\\\r\n\x7fé😀", `"\"\\\u000d\u000a\u007f\u00e9\ud83d\ude00"`},
		{"\xff\x00", `"/wA="`}, {[]byte("hi"), `"aGk="`},
		{sentAt.In(time.FixedZone("", 3600)), `"2026-01-05T10:00:00Z"`}, {time.Unix(1<<40, 0), `"36812-02-20T00:36:16Z"`},
		{[]any{}, `[]`}, {[]any{int8(1), Headers{"b": nil, "a\xff": Headers{}}}, `[1,{"a\ufffd":{},"b":null}]`},
	} {
		got := Headers{"k": c.value}.AppendJSON(nil)
		if string(got) != `{"k":`+c.want+`}` || !json.Valid(got) {
			t.Errorf("%#v: got %s, want %s", c.value, got, c.want)
		}
	}
}

func TestHeaderAsText(t *testing.T) {
	h := Headers{"string": "é", "bytes": []byte("b"), "number": int16(7), "time": sentAt}
	for name, want := range map[string]string{"string": "é", "bytes": "b", "number": "7", "time": "2026-01-05T10:00:00Z", "missing": ""} {
		expect.Equal(t, h.Text(name), want)
	}
}

func TestJSONOfProperties(t *testing.T) {
	full := Properties{
		ContentType: "text/plain", ContentEncoding: "gzip", MessageID: "m", CorrelationID: "c", ReplyTo: "r", Type: "t",
		AppID: "a", UserID: "u", Expiration: "60000", Priority: 3, Timestamp: sentAt,
	}
	for want, p := range map[string]Properties{
		`{}`: {}, `{"priority":1}`: {Priority: 1}, `{"type":"a,"}`: {Type: "a,"},
		`{"content_type":"text/plain","content_encoding":"gzip","message_id":"m","correlation_id":"c","reply_to":"r","type":"t",` +
			`"app_id":"a","user_id":"u","expiration":"60000","timestamp":"2026-01-05T10:00:00Z","priority":3}`: full,
	} {
		expect.Equal(t, string(p.AppendProperties(nil)), want)
	}
}
