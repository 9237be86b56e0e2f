package e2e

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

// newSceneOn is a scene with a broker that no other test has.
func newSceneOn(t *testing.T, options rig.BrokerOptions) (*scene, *rig.Broker) {
	s := newScene(t)
	broker := rig.Must(rig.StartBroker(options))(t)
	t.Cleanup(broker.Close)
	s.Client = rig.NewClient(t, broker.URL())
	s.proxy = rig.NewProxy(t, broker.Addr)
	return s, broker
}

func TestCopiesInNewQueuesOutliveAKillOfTheBroker(t *testing.T) {
	s, broker := newSceneOn(t, rig.BrokerOptions{})
	kinds := []string{"quorum", "classic"}
	var bodies []string
	for _, kind := range kinds {
		s.Declare(kind, nil)
		for _, end := range []string{"retry", "dead"} {
			s.Send(kind, kind+" "+end)
			bodies = append(bodies, kind+" "+end)
		}
	}
	rig.Check(t, broker.Restart()) // so that the originals are on disk
	s.handler.Answer(func(r *rig.Request) int {
		if r.Body == "quorum dead" || r.Body == "classic dead" {
			return 400
		}
		return 500
	})
	d := s.launch(`
defaults: {declare: false, retry: {delays: [3s]}, handler: {url: '<HANDLER>'}}
queues: [{name: quorum}, {name: classic, type: classic, retry: {queue_type: classic}}]`)
	for _, kind := range kinds {
		s.AwaitDepth(kind+".retry.3s", 1)
		s.AwaitDepth(kind+".dead", 1)
	}
	s.awaitProbesOf("quorum", 1) // any ack has reached the broker
	broker.Kill()
	s.handler.Always(200)
	rig.Check(t, broker.Start())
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

func TestRetriesOfAClassicQueueOutliveItsReplacement(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	s.handler.Answer(failingOnce)
	d := s.start(queue("declare: false, type: classic, retry: {delays: [5s]}"))
	bodies := rig.Numbers(20)
	s.Send(s.q, bodies...)
	s.awaitCounts(d, len(bodies), 0)
	s.awaitSettled()
	s.Delete(s.q)
	s.AwaitDepth(s.q+".retry.5s", 0) // all are due, and their queue is missing
	s.Declare(s.q, amqp.Table{"x-queue-type": "quorum"})
	s.handler.AwaitAccepted(bodies...)
}
