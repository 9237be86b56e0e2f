package page

import (
	"net/http"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func TestAReplaySaysWhatBecameOfTheLetters(t *testing.T) {
	const count = 12
	s := newScene(t)
	d := s.startWithOrders("relapsing", count)
	s.handler.Always(http.StatusBadRequest)
	b := s.openLetters(d.URL)

	b.click("#scope .replay")
	b.awaitText("#question", "Replay 12 dead letters?")
	b.screenshot("replay-question")
	b.click("#question .cancel")
	b.click("#scope .replay")
	if b.requestsFor("/replay") != 0 {
		t.Fatal("a replay began before it was confirmed")
	}
	b.confirm()
	b.awaitOutcome("bad", "Replayed 12 of 12, and", "died again", "still fails")
	b.screenshot("failed-again")
	d.AwaitQueue("relapsing", "to see all fail again", func(q *health.QueueReport) bool { return q.Totals.Dead == 2*count })
	b.reload()
	b.awaitLetters(orderIDs(1, count)...)

	d.Call(http.MethodPost, "/api/v1/queues/relapsing/pause", rig.AdminToken)
	b.awaitTexts("#dead-state", "paused")
	b.click("#scope .replay")
	b.confirm("The queue is paused")
	b.awaitOutcome("warn", "Replayed 12 of 12.", "paused")
	b.awaitTexts("#no-letters", "No dead letters.")
	s.AwaitDepth("relapsing", count)
}

func TestAReplayNamesAnAlarm(t *testing.T) {
	s := newSoleScene(t)
	b := s.openLetters(s.startWithOrders("alarmed", 3).URL)
	b.expectFailedRequests("status of 502")
	rig.Check(t, suite.Broker.SetAlarm(true))
	t.Cleanup(func() { rig.Check(t, suite.Broker.SetAlarm(false)) })

	b.click("#scope .replay")
	b.confirm()
	b.awaitOutcome("bad", "The replay failed.", "memory")
	b.awaitTexts(".letter .id", orderIDs(1, 3)...)
}

func TestLeavingAReplayAsksFirst(t *testing.T) {
	s := newScene(t)
	d := s.startWithOrders("paced", 45)
	b := s.openLetters(d.URL)
	b.phone()
	b.click("#scope .replay")
	b.fill("#replay-rate", "0.5\r")
	b.awaitText("#job:has(progress[value]:not([value='0']))", "Replayed", "of 45…")
	b.screenshot("replay-phone")

	b.press(kb.Escape)
	b.awaitText("#question", "Stop the replay?")
	b.press("\r")
	b.awaitTexts("#question")
	b.eval(`history.back()`)
	b.awaitText("#question", "Stop and leave")
	b.click("#question .cancel")
	b.require(`location.hash === '#/queues/paced/dead' && !dispatchEvent(new Event('beforeunload', {cancelable: true}))`)
	s.handler.AwaitAccepted(orderBody(len(s.handler.Accepted()) + 1))

	b.click("#dead-back")
	b.confirm("Stop and leave")
	b.awaitTexts(".queue .name", "paced")
	b.awaitText("#toast", "The replay was stopped")
	d.AwaitLog("replay interrupted")
	b.click(".view")
	b.awaitText("#letters-title", "oldest first")
	left := b.texts(".letter .id")[0]
	rig.Await(t, "the letters before "+left+" to be accepted, and no others", func() bool {
		return orderIDs(1, 45)[len(s.handler.Accepted())] == left
	})
}

func TestAnOwnersDeadQueueIsOffered(t *testing.T) {
	s := newScene(t)
	s.handler.Always(http.StatusBadRequest)
	s.Declare("owned.morgue", nil)
	t.Cleanup(func() { s.Delete("owned.morgue") })
	d := s.start(withAdmin + `queues: [{name: discarding, dead_letter: discard},
  {name: owned, dead_letter: reject, dead_queue: owned.morgue, arguments: {x-dead-letter-exchange: '', x-dead-letter-routing-key: owned.morgue}}]`)
	s.Send("owned", "rejected")
	d.AwaitQueue("owned", "to count the letter", func(q *health.QueueReport) bool { return q.Totals.Dead == 1 })
	s.AwaitDepth("owned.morgue", 1)
	s.handler.Always(http.StatusOK)
	b := open(t, d.URL+"/")
	b.signIn()

	b.awaitTexts(".queue:has(.view:not([hidden])) .name", "owned")
	b.click(".view:not([hidden])")
	b.awaitTexts(".preview", "rejected")
	b.click("#scope .replay")
	b.confirm()
	b.awaitOutcome("good", "Replayed 1 of 1.")
	s.requireAcceptedOnly("rejected")
}
