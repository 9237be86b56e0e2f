package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

const boundQueue = `
exchanges: [{name: <Q>.x}]
queues: [{name: <Q>, type: quorum, bindings: [{exchange: <Q>.x, routing_key: "order.*"}]}]`

func TestRequestIsTheSameOnARetry(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(failingOnce)
	d := s.start(boundQueue)
	const traceparent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
	s.Route(s.q+".x", "order.café", amqp.Publishing{
		Body: []byte("\x00\xffbody"), ContentType: "application/x-thing", ContentEncoding: "br", MessageId: "id 1%", CorrelationId: "c",
		ReplyTo: "r", Type: "t", AppId: "a", UserId: "guest", Priority: 3, Timestamp: time.Unix(1700000000, 0), Expiration: "600000",
		Headers: amqp.Table{"n": int32(7), "traceparent": traceparent},
	})
	for i, r := range s.handler.AwaitRequests(2) {
		equal(t, "body", r.Body, "\x00\xffbody")
		for name, want := range map[string]string{
			"Content-Type": "application/x-thing", "Content-Encoding": "br", "X-Amqp-Queue": s.q, "X-Amqp-Exchange": s.q + ".x",
			"X-Amqp-Routing-Key": "order.caf%C3%A9", "X-Amqp-Attempt": fmt.Sprint(i + 1), "X-Amqp-Redelivered": fmt.Sprint(i > 0),
			"X-Amqp-Message-Id": "id 1%25", "Idempotency-Key": "id 1%25", "X-Amqp-Correlation-Id": "c", "X-Amqp-Reply-To": "r",
			"X-Amqp-Type": "t", "X-Amqp-App-Id": "a", "X-Amqp-User-Id": "guest", "X-Amqp-Priority": "3",
			"X-Amqp-Timestamp": "2023-11-14T22:13:20Z", "Traceparent": traceparent,
		} {
			equal(t, fmt.Sprint(name, " of request ", i), r.Header.Get(name), want)
		}
		equal(t, fmt.Sprint("X-Amqp-Headers of request ", i), s.headersOf(r), `{"n":7,"traceparent":"`+traceparent+`"}`)
	}
	s.awaitSettled()
	label := `{outcome="%s",queue="` + s.q + `"}`
	equal(t, "acks", d.Metric("supervisor_messages_total"+fmt.Sprintf(label, "ack")), 1)
	equal(t, "retries", d.Metric("supervisor_messages_total"+fmt.Sprintf(label, "retry")), 1)
	equal(t, "requests", d.Metric(`supervisor_handler_duration_seconds_count{queue="`+s.q+`"}`), 2)
	equal(t, "a last success", d.Metric(`supervisor_last_success_timestamp_seconds{queue="`+s.q+`"}`) > 0, true)
}

func TestConcurrencyIsBoundedAndConnectionsAreKept(t *testing.T) {
	s := newScene(t)
	release := s.handler.Stall()
	d := s.start(queue("concurrency: 3"))
	s.Send(s.q, rig.Numbers(300)...)
	s.handler.AwaitRequests(3)
	d.AwaitQueue(s.q, "at its limits", func(q *health.QueueReport) bool {
		return q.InFlight == 3 && q.Unacked == 12 && q.Backlog != nil && *q.Backlog == 288
	})
	release(200)
	s.handler.AwaitAccepted(rig.Numbers(300)...)
	s.awaitSettled()
	peak, connections := s.handler.Load()
	equal(t, "requests at once", peak, 3)
	equal(t, "connections", connections, 3)
	equal(t, "requests", len(s.handler.Requests()), 300)
}

func TestSlowMessageHoldsUpNoAck(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		if r.Body == "slow" {
			<-r.Context().Done()
			return 500
		}
		return 200
	})
	d := s.start(queue("prefetch: 40"))
	s.Send(s.q, append([]string{"slow"}, rig.Numbers(200)...)...)
	s.handler.AwaitAccepted(rig.Numbers(200)...)
	rig.Await(t, "the acks behind the slow message", func() bool { return s.unsettled() == 1 })
	s.awaitStored()
	d.Kill()
	s.awaitBacklog(1)
	s.handler.Always(200)
	s.start("")
	s.handler.AwaitAccepted("slow")
	equal(t, "accepted", len(s.handler.Accepted()), 201)
}

func TestFailuresEndInTheDeadQueue(t *testing.T) {
	for name, c := range map[string]struct {
		keys     string
		answer   func(*rig.Request) int
		attempts string
		status   int64
		words    string
	}{
		"at once":      {"type: classic", failing("m", 422), "1", 422, "422"},
		"wait queues":  {"type: quorum, retry: {delays: [50ms, 150ms], max_attempts: 4}", failing("m", 500), "1 2 3 4", 500, "500"},
		"in memory":    {"retry: {mode: memory, max_attempts: 3}", failing("m", 504), "1 2 3", 504, "504"},
		"by on_status": {"handler: {on_status: {404: dead}}", failing("m", 404), "1", 404, "404"},
		"timeouts": {"retry: {max_attempts: 2}, handler: {timeout: 1s}", func(r *rig.Request) int {
			<-r.Context().Done()
			return 0
		}, "1 2", 0, "timeout"},
		"broken connections": {"retry: {max_attempts: 2}", func(*rig.Request) int { panic(http.ErrAbortHandler) }, "1 2", 0, "closes the connection"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.handler.Answer(c.answer)
			d := s.start(queue(c.keys))
			s.Publish(s.q, amqp.Publishing{Body: []byte("m"), Expiration: "600000"})
			d.AwaitQueue(s.q, "with a dead letter", func(q *health.QueueReport) bool { return q.Dead != nil && *q.Dead == 1 })
			equal(t, "the dead-queue metric", d.Metric(`supervisor_queue_dead_messages{queue="`+s.q+`"}`), 1)
			s.awaitSettled()
			letter := s.Take(s.q + ".dead")
			equal(t, "attempts", s.attempts("m"), c.attempts)
			equal(t, "expiration", letter.Expiration, "")
			equal(t, "status", letter.Headers["x-supervisor-status"].(int64), c.status)
			equal(t, "recorded attempts", int(letter.Headers["x-supervisor-attempts"].(int64)), len(strings.Fields(c.attempts)))
			equal(t, "a time", letter.Headers["x-supervisor-failed-at"].(time.Time).IsZero(), false)
			contains(t, letter.Headers["x-supervisor-error"].(string), c.words)
		})
	}
}

func TestWaitingMessageTakesNoWorkerAndOutlivesTheProcess(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		if r.Body == "late" {
			return failingOnce(r)
		}
		return 200
	})
	config := queue("type: quorum, concurrency: 1, prefetch: 1, retry: {delays: [4s]}")
	d := s.start(config)
	// Neither CC nor a short expiration may act on the copy.
	s.Declare(s.q+".other", nil)
	s.Publish(s.q, amqp.Publishing{Body: []byte("late"), Expiration: "3000", Headers: amqp.Table{"CC": []any{s.q + ".other"}}})
	s.Take(s.q + ".other")
	s.handler.AwaitRequests(1)
	s.Send(s.q, "next")
	s.handler.AwaitAccepted("next")
	s.awaitSettled()
	s.awaitStored()
	d.Kill()
	s.launch(config)
	s.handler.AwaitAccepted("late")
	requests := s.handler.Requests()
	first, last := requests[0], requests[len(requests)-1]
	equal(t, "attempts", s.attempts("late"), "1 2")
	equal(t, "a full delay", last.At.Sub(first.At) >= 4*time.Second, true)
	equal(t, "headers", last.Header.Get("X-Amqp-Headers"), first.Header.Get("X-Amqp-Headers"))
	equal(t, "messages in the CC queue", s.Inspect(s.q+".other").Messages, 0)
}

func TestMemoryAndRejectMakeNoQueueAndOnlyTheLetter(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q+".theirs", nil)
	s.declareSource(amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.q + ".theirs"})
	s.handler.Answer(failing("bad", 500))
	s.start(queue("declare: false, retry: {mode: memory, max_attempts: 2}, dead_letter: reject"))
	s.Send(s.q, "before", "bad", "after")
	equal(t, "the owner's dead letter", string(s.Take(s.q+".theirs").Body), "bad")
	s.awaitSettled()
	equal(t, "attempts", s.attempts("bad"), "1 2")
	equal(t, "publishes", s.proxy.Publishes(), 1)
	equal(t, "the dead queue", s.Inspect(s.q+".dead").Messages, -1)
}

func TestRetriesInPlaceGoOnCountingAfterAReconnect(t *testing.T) {
	s := newScene(t)
	s.handler.Always(500)
	d := s.start(queue("retry: {mode: memory, delays: [10ms, 3s], max_attempts: 3}"))
	s.Send(s.q, "m")
	d.AwaitQueue(s.q, "past two attempts", retried(2))
	s.proxy.Cut()
	s.AwaitDepth(s.q+".dead", 1)
	equal(t, "attempts", s.attempts("m"), "1 2 3")
}

func TestHostileHeadersAreDeliveredAndSetNothing(t *testing.T) {
	s := newScene(t)
	s.start(queue("handler: {headers: {Authorization: Bearer ours}}"))
	s.Publish(s.q, amqp.Publishing{Body: []byte("m"), MessageId: "a\r\nX-Evil: 1", ContentType: "text/plain\r\nX-Evil: 1", Headers: amqp.Table{
		"Content-Length": "0", "Host": "elsewhere", "Authorization": "Bearer theirs", "control": "\x00\r\n\x7f",
		"binary": []byte{0xff, 0}, "nested": amqp.Table{"list": []any{int8(1), amqp.Table{"é": nil}}},
	}}, amqp.Publishing{Body: []byte("big"), Headers: amqp.Table{"pad": strings.Repeat("x", 7000)}})
	s.handler.AwaitAccepted("m", "big")
	for _, r := range s.handler.Requests() {
		equal(t, "Host", r.Host, s.handler.Addr)
		equal(t, "Authorization", r.Header.Get("Authorization"), "Bearer ours")
		equal(t, "X-Evil", r.Header.Get("X-Evil"), "")
		equal(t, "omitted", r.Header.Get("X-Amqp-Headers-Omitted") == "true", r.Body == "big")
		if r.Body == "m" && !s.isOnAStream() { // which stores neither bytes nor tables
			var headers struct {
				Control string
				Binary  []byte
				Nested  json.RawMessage
			}
			rig.Check(t, json.Unmarshal([]byte(r.Header.Get("X-Amqp-Headers")), &headers))
			equal(t, "headers", fmt.Sprintf("%q %v %s", headers.Control, headers.Binary, headers.Nested), `"\x00\r\n\x7f" [255 0] {"list":[1,{"\u00e9":null}]}`)
		}
	}
}

func TestHugeErrorBodyAndFullHeaderFrame(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		r.Writer.WriteHeader(http.StatusInternalServerError)
		_, _ = io.WriteString(r.Writer, strings.Repeat("e", 1<<20))
		return 0
	})
	s.start(queue("retry: {max_attempts: 3}"))
	// From room for all our headers to room for none.
	spares := []int{5000, 1000, 300}
	if !s.isOnAStream() { // which needs room for its offset
		spares = append(spares, 60)
	}
	for _, spare := range spares {
		pad := strings.Repeat("h", 131072-spare)
		s.Publish(s.q, amqp.Publishing{Body: fmt.Append(nil, spare), Headers: amqp.Table{"pad": pad}})
		letter := s.Take(s.q + ".dead")
		equal(t, "attempts", s.attempts(fmt.Sprint(spare)), "1 2 3")
		equal(t, "the publisher's header", letter.Headers["pad"].(string), pad)
		reason, _ := letter.Headers["x-supervisor-error"].(string)
		equal(t, "a short error where there is room", len(reason) < 300 && (reason != "") == (spare >= 1000), true)
	}
	s.awaitSettled()
	equal(t, "consumers so far", s.subscriptions(), 1)
}

func TestEndlessAnswersGetAnEnd(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		for r.Context().Err() == nil {
			if r.Body == "dripping" {
				time.Sleep(20 * time.Millisecond)
			}
			_, _ = io.WriteString(r.Writer, "more")
			_ = http.NewResponseController(r.Writer).Flush()
		}
		return 0
	})
	d := s.start(queue("handler: {timeout: 10m}"))
	s.Send(s.q, "endless", "dripping")
	d.AwaitQueue(s.q, "done", acked(2))
}

func TestOnlyTheFailingQueueSeesTheRetry(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		if r.Header.Get("X-Amqp-Queue") == s.q {
			return failingOnce(r)
		}
		return 200
	})
	d := s.start(`
exchanges: [{name: <Q>.x, type: direct}]
queues:
  - {name: <Q>, bindings: &both [{exchange: <Q>.x, routing_key: k}]}
  - {name: <Q>.b, bindings: *both}`)
	s.Route(s.q+".x", "k", amqp.Publishing{Body: []byte("m")})
	d.AwaitQueue(s.q, "done", acked(1))
	s.Send(s.q+".b", "marker")
	s.handler.AwaitAccepted("marker")
	equal(t, "requests", len(s.handler.Requests()), 4)
}

func TestShutdownRepeatsNothing(t *testing.T) {
	s := newScene(t)
	release := s.handler.Stall()
	config := queue("type: quorum, concurrency: 4, retry: {max_attempts: 1}")
	d := s.start(config)
	s.Send(s.q, rig.Numbers(100)...)
	s.handler.AwaitRequests(4)
	d.Signal(syscall.SIGTERM)
	d.AwaitStatus("/readyz", 503)
	rig.Await(t, "the cancel", func() bool { return len(s.proxy.Consumers(s.q)) == 0 })
	release(200)
	equal(t, "exit status", d.Wait(), 0)
	equal(t, "requests", len(s.handler.Requests()), 4)
	s.awaitBacklog(96)

	s.start(config)
	s.handler.AwaitAccepted(rig.Numbers(100)...)
	s.awaitSettled()
	equal(t, "requests", len(s.handler.Requests()), 100)
	equal(t, "dead letters", s.Inspect(s.q+".dead").Messages, 0)
}

func TestShutdownCostsNoAttempt(t *testing.T) {
	for name, c := range map[string]struct {
		timeout string
		then    func(d *rig.Daemon, release func(int))
		status  int
	}{
		"the handler fails":    {"10m", func(_ *rig.Daemon, release func(int)) { release(500) }, 0},
		"the timeout runs out": {"1s", func(*rig.Daemon, func(int)) {}, 0},
		"a second signal":      {"10m", func(d *rig.Daemon, _ func(int)) { d.Signal(syscall.SIGINT) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			release := s.handler.Stall()
			d := s.start(queue("retry: {max_attempts: 1}, handler: {timeout: 10m}") + "shutdown_timeout: " + c.timeout)
			s.Send(s.q, "m")
			s.handler.AwaitRequests(1)
			d.Signal(syscall.SIGTERM)
			s.awaitReplicas(s.q, 0)
			c.then(d, release)
			equal(t, "exit status", d.Wait(), c.status)
			s.awaitBacklog(1)
			if !s.isOnAStream() { // where no message can change
				equal(t, "headers on the message", len(s.Take(s.q).Headers), 0)
			}
			equal(t, "dead letters", s.Inspect(s.q+".dead").Messages, 0)
		})
	}
}
