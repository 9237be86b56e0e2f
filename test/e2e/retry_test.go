package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/test/rig"
)

const postponing = "handler: {on_status: {202: later}}, "

// failFirstTry postpones the bodies that start with "later", and fails the others. It accepts each the second time.
func (s *scene) failFirstTry() {
	s.handler.Answer(func(r *rig.Request) int {
		switch {
		case s.attempts(r.Body) != "1":
			return http.StatusOK
		case strings.HasPrefix(r.Body, "later"):
			return http.StatusAccepted
		default:
			r.Writer.Header().Set("Retry-After", "1")
			return http.StatusInternalServerError
		}
	})
}

func (s *scene) retry(d *rig.Daemon, flags ...string) string {
	s.Helper()
	out, status := d.CLI(append([]string{"retry", s.q}, flags...)...)
	equal(s.T, "the status of retry, which said "+out, status, 0)
	return out
}

// waitingCopy is a message as its wait queue has it after one failure.
func (s *scene) waitingCopy(body string, due time.Time) amqp.Publishing {
	return stored.DueAt(stored.Copy(&message.Message{Queue: s.q, RoutingKey: "key", Body: []byte(body), Attempts: 1}), due)
}

// postponedCopy has an expiration, which stands in for a wait queue whose delay ends at due.
func (s *scene) postponedCopy(body string, due time.Time) amqp.Publishing {
	m := message.Message{Queue: s.q, Body: []byte(body), LaterSince: time.Now().UnixMilli(), NotBefore: due.UnixMilli()}
	copied := stored.DueAt(stored.Copy(&m), due)
	copied.Expiration = fmt.Sprint(time.Until(due).Milliseconds())
	return copied
}

// declareWaitQueue makes the one for an hour, as every format has it.
func (s *scene) declareWaitQueue(kind string) (name string) {
	name = s.q + ".retry.1h"
	arguments := amqp.Table{"x-queue-type": kind, "x-message-ttl": time.Hour.Milliseconds(), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.workQueue()}
	if kind == "quorum" {
		arguments["x-dead-letter-strategy"] = "at-least-once"
		arguments["x-overflow"] = "reject-publish"
	}
	s.Declare(name, arguments)
	return name
}

func TestRetryReleasesFailedMessagesAndKeepsPostponedOnes(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]string{
		"quorum":   "type: quorum, retry: {delays: [1h]}",
		"classic":  "retry: {delays: [1h], queue_type: classic}",
		"fair":     "fair_by: routing_key, retry: {delays: [1h]}",
		"in place": "retry: {delays: [10m], mode: memory, max_attempts: 2}",
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.failFirstTry()
			d := s.start(queue(postponing + keys))
			contains(t, s.retry(d), "released 0, and kept 0")
			large := strings.Repeat("large", 100_000)
			s.Send(s.q, "a", "later", large)
			s.Publish(s.q, urgent("urgent"))
			d.AwaitQueue(s.q, "with all waiting", func(q *health.QueueReport) bool { return q.Totals.Retry == 3 && q.Totals.Later == 1 })

			contains(t, s.retry(d, "--dry-run"), "would release 3, and keep 1 that wait for later")
			equal(t, "requests after a dry run", len(s.handler.Requests()), 4)
			out := s.retry(d)
			contains(t, out, "released 3, and kept 1 that wait for later")
			equal(t, "whether it speaks of other replicas", strings.Contains(out, "3 of them waited in this process"), name == "in place")
			s.handler.AwaitAccepted("a", large, "urgent")
			equal(t, "attempts", s.attempts("a")+", "+s.attempts("urgent")+", "+s.attempts("later"), "1 2, 1 2, 1")
			contains(t, s.retry(d), "released 0, and kept 1")
			if name != "in place" {
				s.awaitCounts(d, 1, 0)
			}
		})
	}
}

func TestRetryReadsFormat1(t *testing.T) {
	s := newScene(t)
	s.Publish(s.declareWaitQueue("classic"), amqp.Publishing{Body: []byte("m"), Headers: amqp.Table{
		"x-supervisor-queue": s.q, "x-supervisor-exchange": "shop", "x-supervisor-routing-key": "order.paid",
		"x-supervisor-attempts": int64(2), "x-supervisor-deferrals": int64(0),
	}})
	d := s.start(queue("retry: {delays: [1h]}"))
	contains(t, s.retry(d, "--rate", "100"), "released 1,")
	r := s.handler.AwaitRequests(1)[0]
	equal(t, "the attempt and key", r.Attempt()+" "+r.Header.Get("X-Amqp-Routing-Key"), "3 order.paid")
}

func TestRetryBringsNothingToADeliveryLimit(t *testing.T) {
	t.Parallel()
	for name, api := range map[string]string{"unseen": "", "seen": withAPI} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.setPolicy(`{"delivery-limit": 3}`)
			wait := s.declareWaitQueue("quorum")
			inAnHour := time.Now().Add(time.Hour)
			s.Publish(wait, s.waitingCopy("a", inAnHour), s.postponedCopy("later", inAnHour), s.waitingCopy("b", inAnHour))
			d := s.start(api + queue("retry: {delays: [1h]}"))
			for range 5 {
				contains(t, s.retry(d, "--dry-run"), "would release 2, and keep 1")
			}
			s.retry(d, "--dry-run") // the next pass has to copy before it can release
			contains(t, s.retry(d), "released 2, and kept 1")
			s.handler.AwaitAccepted("a", "b")
			equal(t, "attempts", s.attempts("a")+" "+s.attempts("b"), "2 2")
			kept := s.Take(wait)
			equal(t, "the due time", fmt.Sprint(kept.Headers["x-supervisor-due"]), fmt.Sprint(inAnHour.UnixMilli()))
		})
	}
}

func TestAPostponedMessageComesAtItsTimeAfterARetry(t *testing.T) {
	t.Parallel()
	for name, looks := range map[string]int{"returned": 1, "copied": 3} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			wait := s.declareWaitQueue("quorum")
			d := s.start(queue("retry: {delays: [1h]}"))
			due := time.Now().Add(6 * time.Second)
			s.Publish(wait, s.postponedCopy("later", due), s.waitingCopy("behind it", time.Now().Add(time.Hour)))
			for range looks {
				s.retry(d, "--dry-run")
			}
			r := s.handler.AwaitRequests(1)[0]
			equal(t, "the body, and whether it is early", fmt.Sprint(r.Body, " ", r.At.UnixMilli() < due.UnixMilli()), "later false")
		})
	}
}

func TestRetryLeavesWhatStaysInItsOrder(t *testing.T) {
	s := newScene(t)
	wait := s.declareWaitQueue("quorum")
	d := s.start("memory_limit: 64MiB\n" + queue("retry: {delays: [1h]}"))
	// Bodies of this size come in batches of one or two, so that the messages return from many consumers.
	const count = 120
	for i := range count {
		copied := s.postponedCopy(strings.Repeat("x", 300_000), time.Now().Add(time.Hour))
		copied.MessageId = fmt.Sprint(i)
		s.Publish(wait, copied)
	}
	contains(t, s.retry(d), fmt.Sprint("released 0, and kept ", count))
	var ids []string
	for _, m := range s.takeAll(wait, count) {
		ids = append(ids, m.MessageId)
	}
	equal(t, "the order", strings.Join(ids, " "), numbersUpTo(count))
}

func TestASlowRetryHoldsNoPostponedMessageBackAndLosesNothingWhenItIsCut(t *testing.T) {
	t.Parallel()
	for _, cut := range []string{"the client", "the daemon"} {
		t.Run(cut, func(t *testing.T) {
			s := newScene(t)
			wait := s.declareWaitQueue("quorum")
			config := queue("retry: {delays: [1h]}")
			d := s.start(config)
			bodies := rig.Numbers(600)
			copies := []amqp.Publishing{s.postponedCopy("later", time.Now().Add(4*time.Second))}
			for _, body := range bodies {
				copies = append(copies, s.waitingCopy(body, time.Now().Add(time.Hour)))
			}
			s.Publish(wait, copies...)

			client := s.spawn(d, "retry", s.q, "--rate", "2")
			s.handler.AwaitAccepted("0", "1", "later")
			second := s.spawn(d, "retry", s.q, "--dry-run")
			rig.Await(t, "a second retry to wait", func() bool { return strings.Contains(second.Output.String(), "waiting for another reader") })
			second.Kill()
			if cut == "the daemon" {
				d.Kill()
				d = s.start(config)
			} else {
				client.Kill()
				d.AwaitLog("retry stopped")
			}
			equal(t, "whether the rate has left some", len(s.handler.Requests()) < len(bodies)/2, true)
			s.retry(d)
			s.handler.AwaitAccepted(bodies...)
			s.awaitCounts(d, 0, 0)
			if cut == "the client" {
				equal(t, "requests", len(s.handler.Requests()), len(bodies)+1)
			}
		})
	}
}

func TestRetryEndsAlthoughItsMessagesFailAgain(t *testing.T) {
	s := newScene(t)
	s.handler.Always(http.StatusInternalServerError)
	d := s.start(queue("retry: {delays: [1h, 2h], max_attempts: 100}"))
	s.Send(s.q, "a", "b", "c")
	s.awaitCounts(d, 3, 0)
	contains(t, s.retry(d, "--rate", "10"), "released 3,")
	s.AwaitDepth(s.q+".retry.2h", 3)
	equal(t, "attempts", s.attempts("a"), "1 2")
}
