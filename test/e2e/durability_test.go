package e2e

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

func TestCopiesOutliveTroubleOnTheBroker(t *testing.T) {
	t.Parallel()
	// A wait queue tries a retry whose queue was missing again after three minutes unless told otherwise.
	broker := rig.Must(rig.StartBroker(rig.BrokerOptions{Advanced: "{dead_letter_worker_publisher_confirm_timeout, 3000}"}))(t)
	t.Cleanup(broker.Close)
	sceneOnIt := func(t *testing.T) *scene {
		s := newLoneScene(t)
		s.Client = rig.NewClient(t, broker.URL())
		s.proxy = rig.NewProxy(t, broker.Addr)
		return s
	}
	t.Run("a classic queue is made anew as quorum", func(t *testing.T) { replaceQueueBesideRetries(sceneOnIt(t)) })
	t.Run("a kill just after wait and dead queues are made", func(t *testing.T) { killBesideNewQueues(sceneOnIt(t), broker) })
	t.Run("a kill beside delayed messages", func(t *testing.T) { killBesideDelayedMessages(sceneOnIt(t), broker) })
}

func killBesideNewQueues(s *scene, broker *rig.Broker) {
	kinds := []string{"quorum", "classic"}
	var bodies []string
	for _, kind := range kinds {
		s.Declare(kind, s.sourceArguments(nil))
		for _, end := range []string{"retry", "dead"} {
			s.Send(kind, kind+" "+end)
			bodies = append(bodies, kind+" "+end)
		}
	}
	if s.isOnAStream() {
		rig.Check(s.T, broker.Restart()) // a kill can leave a new stream unreadable for good
	}
	s.handler.Answer(func(r *rig.Request) int {
		if r.Body == "quorum dead" || r.Body == "classic dead" {
			return 400
		}
		return 500
	})
	d := s.launch(`
defaults: {declare: false, retry: {delays: [3s]}, handler: {url: '<HANDLER>'}}
queues: [{name: quorum}, {name: classic, type: classic, retry: {queue_type: ` + bySource(s, "classic", "quorum") + `}}]`)
	for _, kind := range kinds {
		s.AwaitDepth(kind+".retry.3s", 1)
		s.AwaitDepth(kind+".dead", 1)
	}
	s.awaitProbesOf(s.workQueueOf("quorum"), 1) // any ack has reached the broker
	broker.Kill()
	s.handler.Always(200)
	rig.Check(s.T, broker.Start())
	d.AwaitOK()
	for _, kind := range kinds {
		d.CLI("dead", "replay", kind)
	}
	s.handler.AwaitAccepted(bodies...)
}

func (s *scene) awaitProbesOf(queue string, count int) {
	want := s.proxy.Probes(queue) + count
	rig.Await(s.T, "more probes", func() bool { return s.proxy.Probes(queue) >= want })
}

func replaceQueueBesideRetries(s *scene) {
	s.needsAQueue("the test is about the types of queues")
	s.declareSource(nil)
	s.handler.Answer(failingOnce)
	d := s.start(queue("declare: false, type: classic, retry: {delays: [5s]}"))
	bodies := rig.Numbers(20)
	s.Send(s.q, bodies...)
	s.awaitCounts(d, len(bodies), 0)
	s.awaitSettled()
	s.Delete(s.q)
	s.AwaitDepth(s.q+".retry.5s", 0) // all are due, and their queue is missing
	s.declareSource(amqp.Table{"x-queue-type": "quorum"})
	s.handler.AwaitAccepted(bodies...)
}
