package stored

import (
	"maps"
	"math"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool/frame"
	"amqp-supervisor/test/expect"
)

var (
	sentAt   = time.Date(2026, 1, 5, 10, 0, 0, 0, time.UTC)
	failure  = message.Failure{Status: 422, Error: "no such order", At: sentAt.Add(time.Hour)}
	oldDeath = []any{amqp.Table{"queue": "elsewhere"}}
)

// failed has every field set that a copy must carry.
func failed() message.Message {
	return message.Message{
		Queue: "orders", Exchange: "shop", RoutingKey: "order.created", Body: []byte("\x00body"),
		Headers: FromTable(amqp.Table{"own": int32(1), "CC": []any{"audit"}, "x-death": oldDeath}),
		Properties: message.Properties{
			ContentType: "text/plain", ContentEncoding: "gzip", MessageID: "m", CorrelationID: "c", ReplyTo: "r", Type: "t",
			AppID: "a", UserID: "u", Expiration: "60000", Priority: 3, Timestamp: sentAt,
		},
		Attempts: 2, Deferrals: 1, Redelivered: true, MadeUpID: "msg_1",
	}
}

// Messages in this format lie in users' queues. Add to it, but change nothing.
func storedDeadLetter() amqp.Publishing {
	return amqp.Publishing{
		Headers: amqp.Table{
			"own":                        int32(1),
			"x-supervisor-moved-CC":      []any{"audit"},
			"x-supervisor-moved-x-death": oldDeath,
			"x-supervisor-queue":         "orders",
			"x-supervisor-exchange":      "shop",
			"x-supervisor-routing-key":   "order.created",
			"x-supervisor-attempts":      int64(2),
			"x-supervisor-deferrals":     int64(1),
			"x-supervisor-id":            "msg_1",
			"x-supervisor-user-id":       "u",
			"x-supervisor-expiration":    "60000",
			"x-supervisor-status":        int64(422),
			"x-supervisor-error":         "no such order",
			"x-supervisor-failed-at":     sentAt.Add(time.Hour),
		},
		Body: []byte("\x00body"), DeliveryMode: amqp.Persistent, ContentType: "text/plain", ContentEncoding: "gzip",
		MessageId: "m", CorrelationId: "c", ReplyTo: "r", Type: "t", AppId: "a", Priority: 3, Timestamp: sentAt,
	}
}

// deliver hands a publishing over by the default exchange, with what a wait queue adds.
func deliver(p amqp.Publishing, queue string) *amqp.Delivery {
	headers := amqp.Table{"x-death": []any{amqp.Table{"queue": "wait"}}, "x-first-death-queue": "wait", "x-last-death-reason": "expired"}
	maps.Copy(headers, p.Headers)
	return &amqp.Delivery{
		RoutingKey: queue, Headers: headers, Body: p.Body, ContentType: p.ContentType, ContentEncoding: p.ContentEncoding,
		MessageId: p.MessageId, CorrelationId: p.CorrelationId, ReplyTo: p.ReplyTo, Type: p.Type, AppId: p.AppId,
		UserId: p.UserId, Expiration: p.Expiration, Priority: p.Priority, Timestamp: p.Timestamp,
	}
}

// unstamped checks and removes what format 2 adds to a dead letter.
func unstamped(t *testing.T, p amqp.Publishing) amqp.Publishing {
	t.Helper()
	expect.Equal(t, len(text(p.Headers["x-supervisor-letter"])), 16)
	expect.Equal(t, p.Headers["x-supervisor-place"], any(failure.At.UnixNano()))
	delete(p.Headers, "x-supervisor-letter")
	delete(p.Headers, "x-supervisor-place")
	return p
}

func TestStoredFormat(t *testing.T) {
	m, stored := failed(), storedDeadLetter()
	expect.Equal(t, unstamped(t, DeadLetter(&m, failure)), stored)
	read := FromDeadLetter("orders", deliver(stored, "orders.dead"))
	expect.Equal(t, read.Message, m)
	expect.Equal(t, read.Failure, failure)

	for _, name := range []string{"x-supervisor-status", "x-supervisor-error", "x-supervisor-failed-at"} {
		delete(stored.Headers, name)
	}
	expect.Equal(t, Copy(&m), stored)
	demoted := stored
	demoted.Priority, demoted.Headers["x-supervisor-priority"] = 0, int64(3)
	expect.Equal(t, CopyWithoutPriority(&m), demoted)
	m.KeyChanged = true
	expect.Equal(t, FromDelivery("orders", deliver(demoted, "orders")), m)
	waiting := DueAt(Copy(&m), sentAt)
	expect.Equal(t, waiting.Headers["x-supervisor-due"], any(int64(1767607200000)))
	expect.Equal(t, FromDelivery("orders", deliver(waiting, "orders")).DueAt, sentAt.UnixMilli())
	stored.Headers = amqp.Table{"own": int32(1)}
	expect.Equal(t, Bare(&m), stored)
	expect.Equal(t, []string{frame.HeaderUndecodable, frame.HeaderRawTable, frame.HeaderRawLength},
		[]string{"x-supervisor-undecodable", "x-supervisor-raw-headers", "x-supervisor-raw-headers-length"})
}

func TestStoredFormatOfLater(t *testing.T) {
	m := failed()
	m.LaterSince, m.NotBefore = 1000, 2000
	expect.Equal(t, FromDelivery("orders", &amqp.Delivery{RoutingKey: "orders", Headers: Copy(&m).Headers}).NotBefore, 2000)
	waiting := DueAt(Copy(&m), time.UnixMilli(3000))
	expect.Equal(t, []any{waiting.Headers["x-supervisor-later-since"], waiting.Headers["x-supervisor-not-before"]}, []any{int64(1000), int64(2000)})
	expect.Equal(t, FromDelivery("orders", deliver(waiting, "orders")).NotBefore, 2000)
	movedByHand := FromDelivery("orders", &amqp.Delivery{RoutingKey: "orders", Headers: waiting.Headers})
	expect.Equal(t, []int64{movedByHand.LaterSince, movedByHand.NotBefore}, []int64{1000, 0})
	expect.Equal(t, unstamped(t, DeadLetter(&m, failure)), storedDeadLetter())
}

func TestStoredFormatOfTrouble(t *testing.T) {
	m := failed()
	m.Trouble = message.Trouble{LastFailure: 2000, FailingSince: 1000, Strikes: 3}
	copied := Copy(&m)
	h := copied.Headers
	expect.Equal(t, []any{h["x-supervisor-last-failure"], h["x-supervisor-failing-since"], h["x-supervisor-strikes"]}, []any{int64(2000), int64(1000), int64(3)})
	expect.Equal(t, FromDelivery("orders", deliver(copied, "orders")).Trouble, m.Trouble)
	expect.Equal(t, unstamped(t, DeadLetter(&m, failure)), storedDeadLetter())
}

func TestRetriesChangeNothing(t *testing.T) {
	for name, headers := range map[string]message.Headers{
		"none":                          {},
		"ones that steer the broker":    {"BCC": []any{"x"}, "x-first-death-queue": "elsewhere"},
		"undecodable ones":              {frame.HeaderUndecodable: "too deep", frame.HeaderRawTable: []byte{1}},
		"another queue's dead letter's": FromTable(storedDeadLetter().Headers),
	} {
		t.Run(name, func(t *testing.T) {
			want := failed()
			want.Queue, want.Headers, want.KeyChanged = "orders.dead", headers, true
			want.Undecodable = headers.Text(frame.HeaderUndecodable)
			m := want
			for range 3 {
				m = FromDelivery(m.Queue, deliver(Copy(&m), m.Queue))
				expect.Equal(t, m, want)
			}
		})
	}
}

func TestOnlyALetterUnderItsFirstKeyIsToBeRejected(t *testing.T) {
	m := failed()
	expect.Equal(t, m.Keys(), []string{"order.created", "audit"})
	expect.Equal(t, FromDelivery("orders", deliver(DeadLetter(&m, failure), "order.created")).PendingReject, &failure)
	movedBack := FromDelivery("orders", deliver(DeadLetter(&m, failure), "orders"))
	expect.Equal(t, movedBack.PendingReject, nil)
	expect.Equal(t, movedBack.KeyChanged, true)
}

func TestMadeUpIDIsKeptOverRetries(t *testing.T) {
	m, other := message.Message{Queue: "q"}, message.Message{Queue: "q"}
	id := m.ID("")
	if retried := FromDelivery("q", deliver(Copy(&m), "q")); retried.ID("") != id || other.ID("") == id || retried.MessageID != "" {
		t.Errorf("first %s, retried %+v, another message's %s", id, retried, other.ID(""))
	}
}

func TestForgedRecords(t *testing.T) {
	for _, route := range [][2]string{{"public", "orders"}, {"", "another queue"}} {
		d := deliver(storedDeadLetter(), "real.key")
		d.Exchange = route[0]
		d.Headers["x-supervisor-"+strings.Repeat("n", 240)] = "no room to move this one"
		m := FromDelivery(route[1], d)
		for range 2 {
			expect.Equal(t, []any{m.Exchange, m.RoutingKey, m.Attempts, m.UserID, m.MadeUpID, m.Headers["CC"]}, []any{route[0], "real.key", 0, "", "", nil})
			copied := Copy(&m)
			for name := range copied.Headers {
				if len(name) > 255 {
					t.Errorf("a header's name has %d bytes", len(name))
				}
			}
			m = FromDelivery(m.Queue, deliver(copied, m.Queue))
		}
	}

	// One that cannot be told from a copy still does no harm.
	long := strings.Repeat("k", 100_000)
	m := FromDelivery("q", &amqp.Delivery{Headers: amqp.Table{
		headerQueue: "q", headerAttempts: int64(math.MaxInt64), headerDeferrals: int8(-1), headerExchange: []byte("x"),
		headerRoutingKey: long, headerUserID: long, headerID: long, movedPrefix + "own": 1,
	}})
	expect.Equal(t, []int{m.Attempts, m.Deferrals, len(m.Exchange), len(m.RoutingKey), len(m.UserID), len(m.ID("")), len(m.Headers)},
		[]int{math.MaxInt32 - 1, 0, 0, 255, 255, 255, 0})
}

func TestReturnsCountOnlyOnRedelivery(t *testing.T) {
	for redelivered, want := range map[bool]int64{true: 7, false: 0} {
		m := FromDelivery("q", &amqp.Delivery{Redelivered: redelivered, Headers: amqp.Table{"x-delivery-count": int64(7)}})
		expect.Equal(t, []any{m.Returns, m.Redelivered, len(m.Headers)}, []any{want, redelivered, 0})
	}
}
