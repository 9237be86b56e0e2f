package publish

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/test/expect"
)

func TestBadHeadersAreRefusedByName(t *testing.T) {
	long := strings.Repeat("x", 256)
	for _, c := range []struct{ name, value, want string }{
		{"Idempotency-Key", "50%off", "write a % as %25"},
		{"Idempotency-Key", long, "256 bytes"},
		{"Content-Type", long, "256 bytes"},
		{"X-Amqp-Priority", "256", "from 0 to 255"},
		{"X-Amqp-Priority", "-1", "from 0 to 255"},
		{"X-Amqp-Reply-To", "amq.rabbitmq.reply-to", "name a queue"},
		{"X-Amqp-Headers-Omitted", "true", "would be lost"},
		{headerTable, `{"a":`, "not JSON"},
		{headerTable, `[1]`, "not one JSON object"},
		{headerTable, `{} {}`, "not one JSON object"},
		{headerTable, "{\"a\":\"\xff\"}", "not UTF-8"},
		{headerTable, `{"a":18446744073709551616}`, "write it as a string"},
		{headerTable, `{"a":1e999}`, "write it as a string"},
		{headerTable, `{"a":{"` + long + `":1}}`, "name of 256 bytes"},
		{headerTable, `{"a":` + strings.Repeat("[", 32) + strings.Repeat("]", 32) + `}`, "more than 32 deep"},
		{headerTable, `{"a":[` + strings.Repeat("0,", 8192) + `0]}`, "more than 8192 values"},
		{headerTable, `{"BCC":["other"]}`, `"BCC" steers`},
		{headerTable, `{"\u0043C":["other"]}`, `"CC" steers`},
		{headerTable, `{"X-Supervisor-Attempts":9}`, "steers"},
	} {
		_, err := parseHeaders(http.Header{c.name: {c.value}})
		expect.Contains(t, fmt.Sprint(err), c.name+": ", c.want)
	}
	_, err := parseHeaders(http.Header{"Idempotency-Key": {"a", "b"}})
	expect.Contains(t, fmt.Sprint(err), "more than once")
}

func TestTheRequestsTraceReplacesTheOneThatIsPassedOn(t *testing.T) {
	got, err := parseHeaders(http.Header{headerTable: {`{"traceparent":"old","tracestate":"a=1"}`}, "Traceparent": {"new"}})
	expect.Equal(t, err, nil)
	expect.Equal(t, got.Headers, amqp.Table{"traceparent": "new"})
}

// Whatever is taken can be sent, steers nothing, and is taken again in the form in which a handler gets it.
func FuzzHeaders(f *testing.F) {
	f.Add(`{"a":[1,2.5,null,{"b":"é"}],"x-death":[]}`, "order%201", "3", "text/plain")
	f.Add(`{"CC":["q"],"x-supervisor-queue":"q"}`, "%", "256", "")
	f.Add(`{"a":-0.0,"b":1e20,"c":"\ud800"}`, "%ff", "", "00-1")
	f.Fuzz(func(t *testing.T, table, encoded, number, plain string) {
		got, err := parseHeaders(http.Header{
			headerTable: {table}, "Idempotency-Key": {encoded}, "X-Amqp-Reply-To": {encoded}, "X-Amqp-Type": {encoded},
			"X-Amqp-Priority": {number}, "Content-Type": {plain}, "Content-Encoding": {plain}, "Traceparent": {plain},
		})
		if err != nil {
			return
		}
		expect.Equal(t, got.Headers.Validate(), nil)
		expect.Equal(t, got.MessageId != "", true)
		for _, property := range []string{got.MessageId, got.ReplyTo, got.Type, got.ContentType, got.ContentEncoding} {
			expect.Equal(t, len(property) <= message.MaxShortString, true)
		}
		for name := range got.Headers {
			if name == "CC" || name == "BCC" || name == "x-death" || strings.HasPrefix(name, "x-supervisor-") || len(name) > message.MaxShortString {
				t.Fatalf("the header %q is let through", name)
			}
		}
		delivered := stored.FromTable(got.Headers)
		passedOn, err := parseTable(string(delivered.AppendJSON(nil)))
		expect.Equal(t, err, nil)
		expect.Equal(t, len(passedOn), len(delivered))
	})
}
