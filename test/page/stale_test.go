package page

import (
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

func TestLettersThatArriveMarkTheViewStale(t *testing.T) {
	s := newScene(t)
	b := s.openLetters(s.startWithOrders("growing", 2).URL)

	s.Publish("growing.dead", amqp.Publishing{MessageId: "from another replica"})
	b.awaitText("#reading-status", "Stale", "the broker now counts 3")
	s.handler.Always(http.StatusBadRequest)
	s.Publish("growing", amqp.Publishing{MessageId: "late"})
	b.awaitText("#reading-status", "Stale", "1 more letter died since")
	if readings := b.requestsFor("/dead?"); readings != 1 {
		t.Fatalf("the queue was read %d times unasked", readings-1)
	}

	// What was never shown is not dropped.
	b.click("#scope .drop")
	b.confirm("Drop 2 dead letters?")
	b.awaitOutcome("note", "Dropped 2 of 2.")
	b.awaitLetters("from another replica", "late")
	b.awaitText("#reading[data-tone=quiet]", "2 dead letters, read at")
}

func TestAReadingShowsItsProgressAndCanBeCancelled(t *testing.T) {
	s := newScene(t)
	b := s.openLetters(s.startWithOrders("slow", 5).URL)
	var delivered atomic.Int32
	gate := make(chan struct{})
	release := sync.OnceFunc(func() { close(gate) })
	defer release()
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.BasicDeliver && delivered.Add(1) == 5 {
			<-gate
		}
		return true
	})

	b.click("#read")
	b.awaitText("#reading:has(progress[value])", "Reading", "of 5…")
	b.require(`document.querySelector('#scope .drop').disabled`)
	b.click("#read")
	b.awaitText("#reading", "cancelled", "Try again")
	release()
	b.click("#read")
	b.awaitText("#reading[data-tone=quiet]", "5 dead letters, read at")
}

func TestAnOutageShowsInTheView(t *testing.T) {
	s := newScene(t)
	b := s.openLetters(s.startWithOrders("cut.off", 2).URL)
	b.expectFailedRequests("status of 502")

	s.proxy.Refuse(true)
	s.proxy.Cut()
	b.awaitText("#reading-status", "Stale", "the broker cannot be reached")
	b.requireInSight("#outage")
	b.click("#read")
	b.awaitText("#reading", "Could not read them", "Shown as of", "Try again")
	b.screenshot("letters-outage")

	s.proxy.Refuse(false)
	b.awaitText("#reading-status", "the outage, which is over")
	b.awaitTexts("#outage")
	b.click("#read")
	b.awaitText("#reading[data-tone=quiet]", "2 dead letters, read at")
}

func TestAFrozenDaemonShowsInTheView(t *testing.T) {
	s := newScene(t)
	d := s.startWithOrders("frozen", 2)
	b := s.openLetters(d.URL)
	b.expectFailedRequests("net::ERR_")

	d.Signal(syscall.SIGSTOP)
	b.awaitText("#reading", "Stale", "the supervisor does not answer", "Read again")
	b.requireInSight("#unreachable")
	b.click("#read")
	b.awaitText("#reading", "Trying to read", "Cancel")
	d.Signal(syscall.SIGCONT)
	b.awaitText("#reading[data-tone=quiet]", "2 dead letters, read at")
}
