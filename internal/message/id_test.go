package message

import (
	"strings"
	"testing"

	"amqp-supervisor/test/expect"
)

func TestIDFromAHeader(t *testing.T) {
	longest := strings.Repeat("a", MaxShortString)
	for want, headers := range map[string][]Headers{
		"task-1":    {{"id": "task-1"}, {"id": []byte("task-1")}},
		"42":        {{"id": int8(42)}, {"id": int64(42)}},
		"a\r\n\x00": {{"id": "a\r\n\x00"}},
		"/wA=":      {{"id": []byte{0xFF, 0}}, {"id": "\xff\x00"}},
		longest:     {{"id": longest}},
		"sha256_02d7160d77e18c6447be80c2e355c7ed4388545271702c50253b0914c65ce5fe": {{"id": longest + "a"}},
		"": {nil, {"ID": "other"}, {"id": ""}, {"id": nil}, {"id": true}, {"id": 1.5}, {"id": sentAt}, {"id": Headers{}}, {"id": []any{"a"}}},
	} {
		for _, h := range headers {
			m := Message{Headers: h}
			expect.Equal(t, m.PublishersID("header:id"), want)
			expect.Equal(t, strings.HasPrefix(m.ID("header:id"), "msg_"), want == "")
			expect.Equal(t, m.MessageID, "")
		}
	}
}

func TestMessageIDGoesBeforeTheHeader(t *testing.T) {
	m := Message{Properties: Properties{MessageID: "m-1"}, Headers: Headers{"id": "task-1", "": "nameless"}}
	expect.Equal(t, m.ID("header:id"), "m-1")
	m.MessageID = ""
	expect.Equal(t, m.PublishersID(""), "")
}
