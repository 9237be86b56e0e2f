package pool_test

import (
	"encoding/binary"
	"slices"
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

// subscription is a consumer of the scene's queue, whose first tag is "first".
type subscription struct {
	*pool.Consumer
	s          *scene
	channel    *pool.Channel
	deliveries chan amqp.Delivery // closed when Deliveries ends
}

func (s *scene) subscribe(prefetch int) *subscription {
	s.Helper()
	sub := &subscription{s: s, channel: s.channel(), deliveries: make(chan amqp.Delivery)}
	sub.Consumer = rig.Must(sub.channel.Consume(s.q, "first", prefetch))(s)
	go func() {
		defer close(sub.deliveries)
		for delivery := range sub.Deliveries {
			select {
			case sub.deliveries <- *delivery:
			case <-s.ctx.Done():
				return
			}
		}
	}()
	return sub
}

func (sub *subscription) next() amqp.Delivery {
	sub.s.Helper()
	delivery := receive(sub.s, "a delivery", sub.deliveries)
	if delivery.DeliveryTag == 0 {
		sub.s.Fatalf("the deliveries ended: %v", sub.Err())
	}
	return delivery
}

func (sub *subscription) awaitEnd(want error) {
	sub.s.Helper()
	expect.Equal(sub.s.T, receive(sub.s, "the end of the deliveries", sub.deliveries).DeliveryTag, 0)
	sub.s.expectError(sub.Err(), want)
	sub.s.expectError(sub.Replace("late"), pool.ErrConsumerEnded)
}

func forEachQueueType(t *testing.T, test func(*scene)) {
	t.Parallel()
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			s := newScene(t)
			s.Declare(s.q, amqp.Table{"x-queue-type": kind})
			test(s)
		})
	}
}

// replaceUnderLoad acks numbered messages while they are being published and the consumer is
// being replaced. It returns the deliveries, whose tags it has checked.
func (s *scene) replaceUnderLoad(bodies []string) (deliveries []amqp.Delivery) {
	const replaceEvery, burst = 25, 8
	sub, publisher := s.subscribe(20), s.Channel()
	rig.Check(s, publisher.Confirm(false))
	published := inBackground(func() error {
		for i, body := range bodies {
			confirm, err := publisher.PublishWithDeferredConfirm("", s.q, false, false, amqp.Publishing{Body: []byte(body)})
			if err != nil {
				return err
			}
			if i%burst == 0 {
				confirm.Wait()
			}
		}
		return nil
	})
	replaced := inBackground(func() error { return nil })
	for i := range bodies {
		delivery := sub.next()
		expect.Equal(s.T, delivery.DeliveryTag, uint64(i+1))
		rig.Check(s, sub.channel.Ack(delivery.DeliveryTag, true))
		deliveries = append(deliveries, delivery)
		if i%replaceEvery == 0 {
			rig.Check(s, receive(s, "Replace", replaced))
			replaced = inBackground(func() error { return sub.Replace(strconv.Itoa(i)) })
		}
	}
	rig.Check(s, receive(s, "Replace", replaced))
	rig.Check(s, receive(s, "the publisher", published))
	// A quorum queue counts a cancelled consumer until it has applied that one's last ack.
	rig.Await(s, "one consumer and no message", func() bool { return rig.Must(sub.channel.Inspect(s.q))(s) == pool.Counts{Consumers: 1} })
	expect.Equal(s.T, s.proxy.Unacked(s.q), 0)
	return deliveries
}

func TestReplaceOnABusyClassicQueueKeepsOrderAndRedeliversNothing(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, amqp.Table{"x-queue-type": "classic"})
	for i, d := range s.replaceUnderLoad(rig.Numbers(1000)) {
		if string(d.Body) != strconv.Itoa(i) || d.Redelivered {
			t.Fatalf("delivery %d is message %s, redelivered: %t", i, d.Body, d.Redelivered)
		}
	}
}

// A quorum queue takes back what is on its way to a cancelled consumer, so neither the order
// nor the redelivered flag can be checked here.
func TestReplaceOnABusyQuorumQueueYieldsEachMessageOnce(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, amqp.Table{"x-queue-type": "quorum"})
	want := rig.Numbers(1000)
	var got []string
	for _, d := range s.replaceUnderLoad(want) {
		got = append(got, string(d.Body))
	}
	slices.Sort(got)
	slices.Sort(want)
	expect.Equal(t, got, want)
}

func TestReplaceKeepsUnackedMessages(t *testing.T) {
	forEachQueueType(t, func(s *scene) {
		s.Send(s.q, rig.Numbers(5)...)
		sub := s.subscribe(2)
		expectNext := func(tag string, bodies ...string) {
			for _, body := range bodies {
				d := sub.next()
				expect.Equal(s.T, []string{d.ConsumerTag, string(d.Body)}, []string{tag, body})
				expect.Equal(s.T, d.Redelivered, false)
			}
		}
		expectNext("first", "0", "1")
		rig.Check(s, sub.Replace("second"))
		expectNext("second", "2", "3")
		expect.Equal(s.T, s.proxy.Unacked(s.q), 4)
		expect.Equal(s.T, len(s.proxy.Consumers(s.q)), 1)

		rig.Check(s, sub.channel.Ack(4, true))
		expectNext("second", "4")
		expect.Equal(s.T, s.proxy.Unacked(s.q), 1)
		sub.channel.Close()
		sub.awaitEnd(nil)
		expect.Equal(s.T, string(s.Take(s.q).Body), "4")
		s.AwaitDepth(s.q, 0)
	})
}

func TestReplaceRestoresAConsumerThatTheBrokerLost(t *testing.T) {
	forEachQueueType(t, func(s *scene) {
		sub := s.subscribe(10)
		for _, tag := range []string{"second", "third"} {
			s.AwaitConsumers(s.q, 1)
			expect.Equal(s.T, s.proxy.LoseConsumers(s.q), 1)
			s.AwaitConsumers(s.q, 0)
			s.Send(s.q, "waiting")
			rig.Check(s, sub.Replace(tag))
			delivery := sub.next()
			expect.Equal(s.T, delivery.ConsumerTag, tag)
			rig.Check(s, sub.channel.Ack(delivery.DeliveryTag, false))
		}
	})
}

func TestAutoDeleteQueueSurvivesReplaceButNotCancel(t *testing.T) {
	s := newScene(t)
	s.Do(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(s.q, true, true, false, false, nil)
		return err
	})
	sub := s.subscribe(10)
	for _, tag := range rig.Numbers(5) {
		rig.Check(t, sub.Replace(tag))
		s.Send(s.q, tag)
		expect.Equal(t, sub.next().ConsumerTag, tag)
	}
	rig.Check(t, sub.Cancel())
	s.AwaitDepth(s.q, -1)
}

func TestCancelEndsDeliveriesAndLeavesThemToBeAcked(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	s.Send(s.q, rig.Numbers(3)...)
	sub := s.subscribe(3)
	sub.next()
	rig.Await(t, "the deliveries", func() bool { return s.proxy.Unacked(s.q) == 3 })
	rig.Check(t, sub.Cancel())
	s.expectError(sub.Replace("second"), pool.ErrConsumerEnded)
	sub.next()
	rig.Check(t, sub.channel.Ack(sub.next().DeliveryTag, true))
	sub.awaitEnd(nil)
	expect.Equal(t, rig.Must(sub.channel.Inspect(s.q))(t), pool.Counts{})
	expect.Equal(t, s.proxy.Unacked(s.q), 0)
}

func TestDeliveriesEndWhenTheBrokerCancels(t *testing.T) {
	s := newScene(t)
	// A freshly booted node sends no cancel for the first classic queue that is deleted.
	s.Declare(s.q, amqp.Table{"x-queue-type": "quorum"})
	sub := s.subscribe(1)
	rig.Check(t, sub.Replace("second"))
	s.Delete(s.q)
	sub.awaitEnd(nil)
}

func TestDeliveriesEndAtADeliveryThatTheLibraryDropped(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	sub := s.subscribe(10)
	rig.Check(t, sub.Replace("later"))
	var readdressed bool
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.BasicDeliver && !readdressed {
			readdressed = true
			copy(f.Payload[5:], "first") // as if it were late for the cancelled consumer
		}
		return true
	})
	s.Send(s.q, "dropped", "behind it")
	sub.awaitEnd(pool.ErrDeliveryMissed)
	sub.channel.Close()
	s.AwaitDepth(s.q, 2)
}

func TestReplaceRefusesTheTagInUse(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	sub := s.subscribe(1)
	if sub.Replace("first") == nil {
		t.Error("got no error")
	}
	s.Send(s.q, "m")
	sub.next()
}

func TestFailedReplaceEndsDeliveries(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*scene){
		"the consume is refused": func(s *scene) {
			s.proxy.LoseConsumers(s.q)
			s.AwaitConsumers(s.q, 0)
			s.Delete(s.q)
		},
		"the cancel is not answered": func(s *scene) { s.drop(rig.BasicCancelOk) },
		"the cancel gets a wrong reply": func(s *scene) {
			s.proxy.Filter(func(f *rig.Frame) bool {
				if f.Method() == rig.BasicCancelOk {
					binary.BigEndian.PutUint32(f.Payload, uint32(rig.BasicConsumeOk))
				}
				return true
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.Declare(s.q, nil)
			sub := s.subscribe(1)
			fault(s)
			if receive(s, "Replace", inBackground(func() error { return sub.Replace("second") })) == nil {
				t.Error("got no error")
			}
			sub.awaitEnd(nil)
			expect.Equal(t, sub.channel.IsClosed(), true)
		})
	}
}
