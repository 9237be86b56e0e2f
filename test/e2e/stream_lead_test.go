package e2e

import (
	"bytes"
	"fmt"
	"sync/atomic"
	"testing"

	"amqp-supervisor/test/rig"
)

// Positions pile up while they reach the broker and their confirms do not come back.
func TestStreamIsTakenOverBehindAPileOfPositions(t *testing.T) {
	s := newScene(t)
	d := s.start(stream(""))
	equal(t, "exit status", d.Stop(), 0)
	s.Send(s.q, "a", "b", "c")
	var pile []string
	for serial := range 600 {
		pile = append(pile, fmt.Sprintf(`{"position":{"term":9,"serial":%d,"next":1}}`, serial))
	}
	pile[300] = `{"position":{"term":10,"serial":1,"next":2}}`
	s.Send(s.q+".g.position", pile...)
	s.awaitPosition(s.start(stream("")), 3)
	s.requireAccepted("c")
}

// Each save would let it read on beside its successor.
func TestStreamLeaderThatIsDeposedUnawaresStopsSaving(t *testing.T) {
	s := newScene(t)
	s.awaitPosition(s.start(stream("")), 0)
	equal(t, "consumers", s.proxy.LoseConsumers(s.q+".g.position"), 1)
	var saves atomic.Int64
	var hasRejoined atomic.Bool
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.BasicConsume && f.Queue() == s.q+".g.position" {
			hasRejoined.Store(true)
		}
		if !f.FromBroker && !hasRejoined.Load() && bytes.HasPrefix(f.Payload, []byte(`{"position"`)) {
			saves.Add(1)
		}
		return true
	})
	rig.Await(t, "a new consumer", hasRejoined.Load)
	// One may follow an echo that was on its way, and one with a late confirm is written again.
	if saves.Load() > 4 {
		t.Fatalf("the deposed leader has saved %d times", saves.Load())
	}
}

// Its successor repeats all that it reads, whatever it has had confirmed.
func TestStreamLeaderThatIsDeposedUnawaresKeepsToTheBound(t *testing.T) {
	s := newScene(t)
	d := s.start("health: {probe_interval: 4s, stall_after: 8s}\n" + stream("prefetch: 32"))
	s.awaitPosition(d, 0)
	// From here on its positions are confirmed, and neither come back nor let it lead again.
	var hasRejoined atomic.Bool
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.BasicConsume && f.Queue() == s.q+".g.position" {
			hasRejoined.Store(true)
			return false
		}
		return true
	})
	equal(t, "consumers", s.proxy.LoseConsumers(s.q+".g.position"), 1)
	s.Send(s.q, rig.Numbers(1500)...)
	rig.Await(t, "the end of its term", hasRejoined.Load)
	if read := len(s.handler.Requests()); read == 0 || read > 32+1000 {
		t.Fatalf("the deposed leader has read %d messages", read)
	}
}

func TestStreamLeaderStopsReadingWithTheLeadAlsoWhileASurveyHangs(t *testing.T) {
	s := newScene(t)
	deposed := s.start(stream(""))
	s.Send(s.q, "a")
	s.awaitPosition(deposed, 1)
	s.AwaitConsumers(s.q+".g.due", 1)
	var hangs atomic.Bool
	s.proxy.Filter(func(f *rig.Frame) bool {
		return f.Method() != rig.BasicCancelOk || f.ConsumedQueue() != s.q || !hangs.CompareAndSwap(false, true)
	})
	rig.Await(t, "a survey", hangs.Load)
	s.proxy.CancelConsumers(s.q + ".g.position")
	successor := s.start(stream(""))
	s.Send(s.q, "b")
	s.awaitPosition(successor, 2)
	equal(t, "what the deposed leader has taken", deposed.Queue(s.q).Totals.Ack, 1)
}
