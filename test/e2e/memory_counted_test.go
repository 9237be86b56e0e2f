package e2e

import (
	"bytes"
	"compress/gzip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func TestSmallRequestsAreCountedAndLeaveAnotherQueueItsTurn(t *testing.T) {
	const count = 900
	s, other := newScene(t), rig.NewHandler(t)
	release := s.handler.Stall()
	d := s.start(leastMemory + "queues: [{name: <Q>, concurrency: 900, handler: {timeout: 5m}}, {name: <Q>-other, handler: {url: '" + other.URL() + "'}}]")
	s.Send(s.q, rig.Numbers(count)...)
	d.AwaitState(s.q, health.Flowing, "memory_limit keeps its requests in flight at")
	s.Send(s.q+"-other", rig.Numbers(20)...)
	other.AwaitAccepted(rig.Numbers(20)...)
	if peak, _ := s.handler.Load(); peak >= count {
		t.Errorf("%d requests were in flight", peak)
	}
	release(200)
	s.handler.AwaitAccepted(rig.Numbers(count)...)
	s.awaitNothingHeld(d)
}

func TestBatchIsCutToWhatARequestMayHave(t *testing.T) {
	s, bodies := newScene(t), largeBodies(800, 7<<10)
	d := s.start(leastMemory + queue("concurrency: 1, batch: {size: 800, wait: 1h, max_bytes: 1GiB}"))
	s.Send(s.q, bodies...)
	if size := len(s.handler.AwaitRequests(1)[0].Body); size > 4<<20 {
		t.Errorf("a batch has %d bytes", size)
	}
	d.Reload(s.config(leastMemory + queue("concurrency: 1, batch: {size: 800, wait: 1ms, max_bytes: 1GiB}")))
	d.AwaitQueue(s.q, "done", acked(uint64(len(bodies))))
	s.awaitNothingHeld(d)
}

func TestReloadHasHeldMessagesMeasuredAgain(t *testing.T) {
	s := newScene(t)
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	rig.Must(zip.Write(make([]byte, 17<<20)))(t)
	rig.Check(t, zip.Close())
	d := s.start(leastMemory + queue("rate_limit: 0.001"))
	s.Send(s.q, "uses up the rate")
	s.Publish(s.q, amqp.Publishing{Body: packed.Bytes(), ContentEncoding: "gzip"})
	s.handler.AwaitRequests(1)
	rig.Await(t, "the message to be held", func() bool { return d.Metric("supervisor_memory_held_bytes") > float64(packed.Len()) })

	d.Reload(s.config(leastMemory + queue("handler: {decompress: true}")))
	d.AwaitState(s.q, health.Blocked, "can never fit", "17 MiB")
	equal(t, "requests", len(s.handler.Requests()), 1)
	d.Reload(s.config(leastMemory))
	s.handler.AwaitAccepted(packed.String())
}

func TestMessageThatCannotFitAsJSONGoesAfterAReloadToRaw(t *testing.T) {
	s, large := newScene(t), largeBodies(1, 8<<20)[0]
	d := s.start(leastMemory + queue("handler: {format: json}"))
	s.Send(s.q, large)
	d.AwaitState(s.q, health.Blocked, "can never fit")
	d.Reload(s.config(leastMemory))
	s.handler.AwaitAccepted(large)
}

func TestConfigThatDoesNotFitIsRefused(t *testing.T) {
	s := newScene(t)
	s.needsAQueue("the test is about the size of the config")
	many := leastMemory + "queues:\n- name: <Q>-" + strings.Join(rig.Numbers(500), "\n- name: <Q>-")
	out, status := s.check(many)
	equal(t, "the exit status of check", status != 0, true)
	contains(t, out, "memory_limit: 500 queues need at least")

	d := s.start(leastMemory)
	d.Reload(s.config(many))
	d.AwaitLog("500 queues need at least")
	d.Reload(s.config(leastMemory + "queues:\n" + strings.Repeat("- {}\n", 780_000)))
	d.AwaitLog("does not fit in memory_limit")
	s.Send(s.q, "still flows")
	s.handler.AwaitAccepted("still flows")
	s.awaitNothingHeld(d)
}

func TestTmpfsForParkingIsNoticedAtTheStart(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(readsNoMessage)
	s.launch("", "TMPDIR=/dev/shm").AwaitLog("cannot park messages")
}

func TestListingThatDoesNotFitIsRefusedAndSmallerOnesAreCounted(t *testing.T) {
	const count = 260
	s := newScene(t)
	d := s.start(leastMemory + pausedQuorum)
	s.Publish(s.q+".dead", s.storedLetters(count, func(_ int, m *message.Message, _ *message.Failure) {
		m.Body = append(m.Body, strings.Repeat(" ", 70_000)...)
	})...)
	s.deadFails(d, 1, "does not fit in memory_limit", "list", "--limit", "1000")
	s.AwaitDepth(s.q+".dead", count)
	s.awaitNothingHeld(d)
	equal(t, "letters on a smaller page", len(s.list(d, "limit=50").Messages), 50)
	equal(t, "they are counted", d.Metric("supervisor_memory_held_bytes") >= 50*64<<10, true)
}

func TestLetterTooLargeToKeepIsSearchedExportedAndReplayed(t *testing.T) {
	s, body := newScene(t), largeBodies(1, 9<<20)[0]+"The End"
	d := s.start(leastMemory + pausedQuorum)
	s.Publish(s.q+".dead", s.storedLetters(2, func(_ int, m *message.Message, _ *message.Failure) { m.Body = []byte(body) })...)
	equal(t, "letters found", s.list(d, "search=the+end").Matched, 2)
	_, exported := d.Call("GET", s.deadRoute("/export"), rig.AdminToken)
	equal(t, "whole bodies in the export", strings.Count(exported, `"body":"`+body+`"}`+"\n"), 2)
	s.deadFails(d, 1, "no line may be longer", "import", s.writeFile(exported))
	s.dead(d, "replay")
	equal(t, "the bodies are whole", slices.ContainsFunc(s.takeAll(s.workQueue(), 2), func(m amqp.Delivery) bool { return string(m.Body) != body }), false)
	s.awaitNothingHeld(d)
}

func TestImportIsCountedWhileItRuns(t *testing.T) {
	s := newScene(t)
	d := s.start(leastMemory + queue("paused: true"))
	line := `{"body": "` + strings.Repeat("x", 2<<20) + `"}`
	s.deadFails(d, 1, "does not fit in memory_limit", "import", s.writeFile(`{"body": "", "headers": {"many": [`+strings.Repeat("0,", 200_000)+`0]}}`))
	var held atomic.Int64
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.IsContent() && len(f.Payload) > 1000 && held.Load() == 0 {
			held.Store(int64(d.Metric("supervisor_memory_held_bytes")))
		}
		return true
	})
	contains(t, s.dead(d, "import", s.writeFile(line)), "imported 1 of 1")
	equal(t, "the text and the body are counted", held.Load() >= int64(2*len(line)), true)
	s.awaitNothingHeld(d)
}
