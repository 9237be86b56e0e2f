package e2e

import (
	"bytes"
	"encoding/binary"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// withhold has the proxy drop the deliveries of s.q that hides picks, by the consume that opened their channel and their tag.
func (s *scene) withhold(hides func(consume []byte, tag uint64) bool) {
	type channelID struct {
		link   *rig.Link
		number uint16
	}
	var mu sync.Mutex
	consumes := map[channelID][]byte{}
	isHidden := map[channelID]bool{}
	s.proxy.Filter(func(f *rig.Frame) bool {
		mu.Lock()
		defer mu.Unlock()
		id := channelID{f.Link, f.Channel}
		switch {
		case f.Method() == rig.ChannelOpen:
			delete(consumes, id)
			delete(isHidden, id)
		case f.Method() == rig.BasicConsume && f.Queue() == s.q && consumes[id] == nil:
			consumes[id] = f.Payload
		case f.Method() == rig.BasicDeliver && consumes[id] != nil:
			isHidden[id] = hides(consumes[id], binary.BigEndian.Uint64(f.Payload[5+len(f.ConsumerTag()):]))
			return !isHidden[id]
		}
		return !f.FromBroker || !f.IsContent() || !isHidden[id]
	})
}

func TestStreamStartByTimeTakesNoSlowBrokerForTheEnd(t *testing.T) {
	s := newScene(t)
	s.declareStream()
	s.Send(s.q, "a", "b")
	var isSlow atomic.Bool
	isSlow.Store(true)
	s.withhold(func(consume []byte, _ uint64) bool {
		const byTimestamp = "x-stream-offsetT"
		return isSlow.Load() && bytes.Contains(consume, []byte(byTimestamp))
	})
	d := s.launch(queue("type: stream, stream: {group: g, start: 1h}"))
	d.AwaitState(s.q, health.Connecting, "too slow")
	isSlow.Store(false)
	s.awaitPosition(d, 2)
	s.requireAccepted("a", "b")

	isSlow.Store(true)
	out, status := d.CLI("seek", s.q, "--to", "1h", "--yes")
	contains(t, out, "too slow")
	equal(t, "exit status", status, 1)
}

func TestStreamReplicaThatIsBehindIsNotTakenForANewStream(t *testing.T) {
	s := newScene(t)
	s.declareStream()
	suite.Broker.OpenNativeStream(t, s.q).Publish("a", "b", "c", "d") // one chunk, so that its last two can be hidden
	d := s.start(stream(""))
	s.awaitPosition(d, 4)
	equal(t, "exit status", d.Stop(), 0)

	s.withhold(func(_ []byte, tag uint64) bool { return tag > 2 })
	d = s.launch(stream(""))
	d.AwaitState(s.q, health.Connecting, "behind its leader")
	s.proxy.Filter(nil)
	s.proxy.Cut() // the filter may have split a delivery
	s.Send(s.q, "e")
	equal(t, "totals", s.awaitPosition(d, 5).Stream.StreamTotals, health.StreamTotals{})
	s.requireAccepted("a", "b", "c", "d", "e")
}

func TestStreamMadeAnewWithAHoleWhereTheOldOneEnded(t *testing.T) {
	s := newScene(t)
	s.declareStream()
	s.Send(s.q, "a", "b")
	d := s.start(stream("declare: false"))
	s.awaitPosition(d, 2)
	equal(t, "exit status", d.Stop(), 0)

	s.Delete(s.q)
	s.declareStream()
	native := suite.Broker.OpenNativeStream(t, s.q)
	native.Publish("a")
	native.StoreOffset("other", 0)
	native.Publish("x")
	report := s.awaitPosition(s.start(stream("declare: false")), 3)
	equal(t, "times made anew", report.Stream.MadeAnew, 1)
	s.requireAccepted("a", "b", "a", "x")
}

func TestStreamOfLargeMessagesIsSurveyedLessOften(t *testing.T) {
	s := newScene(t)
	d := s.start(stream(""))
	s.Send(s.q, strings.Repeat("m", 1<<20))
	s.awaitPosition(d, 1)
	var surveys atomic.Int64
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.BasicConsume && f.Queue() == s.q && bytes.HasSuffix(f.Payload, []byte("last")) {
			surveys.Add(1)
		}
		return true
	})
	before := s.proxy.Probes(s.q + ".g.due")
	rig.Await(t, "three surveys", func() bool { return surveys.Load() >= 3 })
	// Small messages would have one for every second or third probe.
	if probes := s.proxy.Probes(s.q+".g.due") - before; probes < 10 {
		t.Fatalf("three surveys were made in %d probes", probes)
	}
}
