package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

const publishToken = "test-publish-token"

// published is an answer of the publish route.
type published struct {
	Status    int // 0 where there was none
	Header    http.Header
	ID, Error string
}

// publishTo posts to /publish/PATH with publishToken. Headers are names and values in turn.
func publishTo(d *rig.Daemon, path, body string, headers ...string) published {
	return publishFrom(d, path, strings.NewReader(body), headers...)
}

var publishClient = &http.Client{Timeout: rig.Patience, Transport: &http.Transport{DisableKeepAlives: true, ExpectContinueTimeout: rig.Patience}}

func publishFrom(d *rig.Daemon, path string, body io.Reader, headers ...string) (answer published) {
	request, err := http.NewRequest(http.MethodPost, d.URL+"/publish/"+path, body)
	if err != nil {
		return published{Error: err.Error()}
	}
	request.Header.Set("Authorization", "Bearer "+publishToken)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := publishClient.Do(request)
	if err != nil {
		return published{Error: err.Error()}
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return published{Error: err.Error()}
	}
	answer.Status = response.StatusCode
	answer.Header = response.Header
	return answer
}

// requireAnswer wants a status, and an error that has all the words.
func requireAnswer(t *testing.T, answer published, status int, words ...string) published {
	t.Helper()
	equal(t, "the status of an answer with the error "+answer.Error, answer.Status, status)
	contains(t, answer.Error, words...)
	return answer
}

// The targets "events", an exchange that routes order.# to s.q, and "direct", which is s.q.
const publishToOwnQueue = `
exchanges: [{name: <Q>.x}]
queues: [{name: <Q>, bindings: [{exchange: <Q>.x, routing_key: "order.#"}]}]
publish:
  - {name: events, exchange: <Q>.x, token: ` + publishToken + `, max_body: 1KiB}
  - {name: direct, queue: <Q>, token: other-token}
`

func TestAPublishedMessageReachesItsHandler(t *testing.T) {
	s := newScene(t)
	d := s.start(publishToOwnQueue)

	answer := requireAnswer(t, publishTo(d, "events/order.a%2Fb/c", "first", "Content-Type", "text/plain", "X-Amqp-Headers", `{"tenant":"acme"}`), 201)
	got := s.handler.AwaitRequests(1)[0]
	equal(t, "the body", got.Body, "first")
	for name, want := range map[string]string{
		"Idempotency-Key": answer.ID, "X-Amqp-Exchange": s.q + ".x", "X-Amqp-Routing-Key": "order.a/b/c",
		"Content-Type": "text/plain",
	} {
		equal(t, name, got.Header.Get(name), want)
	}
	equal(t, "X-Amqp-Headers", s.headersOf(got), `{"tenant":"acme"}`)

	requireAnswer(t, publishTo(d, "events/invoice.paid", "x"), 422, "nothing is bound")
	requireAnswer(t, publishTo(d, "events/order.a", strings.Repeat("x", 1025)), 413, "max_body")
	requireAnswer(t, publishTo(d, "events/order.a", "x", "X-Amqp-Headers", `{"CC":["other"]}`), 400, "CC")
	requireAnswer(t, publishTo(d, "nowhere", "x"), 404)
	requireAnswer(t, publishTo(d, "direct", "x"), 401)
	requireAnswer(t, publishTo(d, "direct", "x", "Authorization", "Bearer "+rig.AdminToken), 401)
	requireAnswer(t, publishTo(d, "direct/another-queue", "x", "Authorization", "Bearer other-token"), 400, "no routing key")
	requireAnswer(t, publishTo(d, "direct", "second", "Authorization", "Bearer other-token"), 201)
	s.handler.AwaitAccepted("first", "second")
	equal(t, "requests", len(s.handler.Requests()), 2)

	counts := d.Overview().Publish[0].Counts
	equal(t, "published, unroutable and invalid", [3]uint64{counts.Published, counts.Unroutable, counts.Invalid}, [3]uint64{1, 1, 2})
}

func TestAMessageIsPassedOnWithTheHeadersThatItsHandlerGot(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(dropsHeaders)
	s.Declare(s.q+".next", nil)
	s.handler.Answer(failingOnce)
	d := s.start(targets("name: next, queue: <Q>.next"))
	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	original := amqp.Publishing{
		Body: []byte("\xff\x00"), ContentType: "not a type", ContentEncoding: "gzip:UTF-8", MessageId: " 100% é", CorrelationId: "c\r\nd",
		ReplyTo: "replies", Type: "order.created", AppId: "shop", Priority: 3,
		Headers: amqp.Table{
			"tenant": "café 😀", "count": int64(1) << 60, "share": 0.5, "none": nil, "nested": amqp.Table{"list": []any{true, "a"}}, "traceparent": trace,
			"x-death": []any{amqp.Table{"queue": "elsewhere", "reason": "rejected", "count": int64(1)}},
		},
	}
	s.Publish(s.q, original)
	retried := s.handler.AwaitRequests(2)[1]
	var headers []string
	for name := range retried.Header {
		headers = append(headers, name, retried.Header.Get(name))
	}
	equal(t, "the id", requireAnswer(t, publishTo(d, "next", retried.Body, headers...), 201).ID, original.MessageId)

	got := s.Take(s.q + ".next")
	equal(t, "it has a timestamp", got.Timestamp.IsZero(), false)
	delete(original.Headers, "x-death")
	expect.Equal(t, amqp.Publishing{
		Body: got.Body, ContentType: got.ContentType, ContentEncoding: got.ContentEncoding, MessageId: got.MessageId, CorrelationId: got.CorrelationId,
		ReplyTo: got.ReplyTo, Type: got.Type, AppId: got.AppId, Priority: got.Priority, Headers: got.Headers,
	}, original)
}

func TestAClientThatSendsItsWholeBodyFirstLearnsThatItIsTooLarge(t *testing.T) {
	s := newScene(t)
	d := s.start(publishToOwnQueue)
	conn := rig.Must(net.Dial("tcp", strings.TrimPrefix(d.URL, "http://")))(t)
	defer conn.Close()
	request := rig.Must(http.NewRequest(http.MethodPost, d.URL+"/publish/events/order.a", bytes.NewReader(make([]byte, 12<<20))))(t)
	request.Header.Set("Authorization", "Bearer "+publishToken)
	rig.Check(t, request.Write(conn))
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	rig.Check(t, err)
	defer response.Body.Close()
	equal(t, "the status", response.StatusCode, 413)
}
