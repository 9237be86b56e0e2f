package pool_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

func (s *scene) publish(ctx context.Context, body string) error {
	return s.pool.Publisher().NewSender().Publish(ctx, pool.Publication{Key: s.q, Message: amqp.Publishing{Body: []byte(body)}})
}

func TestPublishTellsEachMessageItsOwnOutcome(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	s.Declare(s.q+".full", amqp.Table{"x-max-length": int64(1), "x-overflow": "reject-publish"})
	s.Send(s.q+".full", "filler")
	cases := []struct {
		pub  pool.Publication
		want error
	}{
		{pool.Publication{Key: s.q}, nil},
		{pool.Publication{Key: s.q + ".missing"}, pool.ErrUnroutable},
		{pool.Publication{Key: s.q + ".missing", Optional: true}, nil},
		{pool.Publication{Key: "amq.rabbitmq.reply-to.malformed", Optional: true}, nil},
		{pool.Publication{Key: s.q + ".full"}, pool.ErrNacked},
		{pool.Publication{Key: s.q + ".full", Optional: true}, pool.ErrNacked},
	}
	const rounds = 5
	for range rounds {
		var results []<-chan error
		for _, c := range cases {
			results = append(results, inBackground(func() error { return s.pool.Publisher().NewSender().Publish(s.ctx, c.pub) }))
		}
		for i, c := range cases {
			s.expectError(receive(s, "an outcome", results[i]), c.want)
		}
	}
	expect.Equal(t, s.Inspect(s.q).Messages, rounds)
}

func TestPublishRefusesHeadersOverAFrame(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	const frameMax, overhead = 128 << 10, 33 // the broker's default; a frame around one empty header
	publish := func(size, headroom int) error {
		message := amqp.Publishing{Headers: amqp.Table{"h": strings.Repeat("x", size)}}
		return s.pool.Publisher().NewSender().Publish(s.ctx, pool.Publication{Key: s.q, Message: message, Headroom: headroom})
	}
	s.expectError(publish(frameMax-overhead, 0), nil)
	s.expectError(publish(frameMax-overhead+1, 0), pool.ErrTooLarge)
	s.expectError(publish(frameMax-overhead, 1), pool.ErrTooLarge)
	expect.Equal(t, s.proxy.Publishes(), 1)
}

func TestPublishReportsARefusalAndGoesOn(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	err := s.pool.Publisher().NewSender().Publish(s.ctx, pool.Publication{Key: s.q, Message: amqp.Publishing{UserId: "another"}})
	expect.Equal(t, pool.Code(err), amqp.PreconditionFailed)
	rig.Check(t, s.publish(s.ctx, "next"))
	expect.Equal(t, string(s.Take(s.q).Body), "next")
}

// connectPublisher is for before confirms are lost, since connecting takes one.
func (s *scene) connectPublisher() {
	s.Helper()
	_, err := s.pool.Publisher().Inspect(s.ctx, "missing")
	expect.Equal(s.T, pool.Code(err), amqp.NotFound)
}

func TestPublishWithoutAConfirmFails(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	s.connectPublisher()
	s.drop(rig.BasicAck)
	s.expectError(s.publish(s.ctx, "unconfirmed"), pool.ErrUnconfirmed)
	s.proxy.Filter(nil)
	s.expectError(s.publish(s.ctx, "next"), nil)
}

func TestUnconfirmedCopiesOfManyQueuesHoldUpNoOther(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	s.connectPublisher()
	const stuckQueues = 12
	var swallowing atomic.Bool
	var stuckChannels sync.Map
	swallowing.Store(true)
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.BasicPublish && swallowing.Load() {
			stuckChannels.Store(f.Channel, true)
		}
		_, stuck := stuckChannels.Load(f.Channel)
		return !stuck || f.Method() != rig.BasicAck
	})
	var ended atomic.Int64
	for i := range stuckQueues {
		sender := s.pool.Publisher().NewSender()
		for range 2 * pool.MaxPublishes {
			go func() {
				_ = sender.Publish(s.ctx, pool.Publication{Key: fmt.Sprint(s.q, ".", i), Optional: true})
				ended.Add(1)
			}()
		}
	}
	rig.Await(t, "every turn to be taken", func() bool { return s.proxy.Publishes() >= stuckQueues*pool.MaxPublishes })
	swallowing.Store(false)
	rig.Check(t, s.publish(s.ctx, "passes"))
	expect.Equal(t, ended.Load(), 0)
}

func TestPublisherReturnsWhenTheContextEnds(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		reply rig.Method
		call  func(*scene, context.Context) error
	}{
		"Publish":      {rig.BasicAck, func(s *scene, ctx context.Context) error { return s.publish(ctx, "m") }},
		"DeclareQueue": {rig.QueueDeclareOk, func(s *scene, ctx context.Context) error { return s.pool.Publisher().DeclareQueue(ctx, s.q, nil) }},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.connectPublisher()
			dropped := s.drop(c.reply)
			ctx, cancel := context.WithCancel(s.ctx)
			defer cancel()
			result := inBackground(func() error { return c.call(s, ctx) })
			receive(s, "the broker's reply", dropped)
			cancel()
			s.expectError(receive(s, "the call's end", result), context.Canceled)
		})
	}
}

func TestPublishFailsWithItsConnectionAndThenRedials(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	s.connectPublisher()
	dropped := s.drop(rig.BasicAck)
	result := inBackground(func() error { return s.publish(s.ctx, "cut off") })
	receive(s, "the confirm", dropped)
	s.proxy.Cut()
	switch err := receive(s, "the outcome", result); {
	case err == nil, errors.Is(err, pool.ErrNacked), errors.Is(err, pool.ErrUnconfirmed):
		t.Errorf("got %v, want a lost connection", err)
	}
	s.proxy.Filter(nil)
	rig.Check(t, s.publish(s.ctx, "next"))
	expect.Equal(t, s.pool.Status().Reconnects, 1)
}

func TestPublisherDeclaresADurableQueue(t *testing.T) {
	s := newScene(t)
	arguments := amqp.Table{"x-max-length": int64(5)}
	rig.Check(t, s.pool.Publisher().DeclareQueue(s.ctx, s.q, arguments))
	rig.Check(t, s.publish(s.ctx, "routed"))
	s.Declare(s.q, arguments) // refused unless it is durable and has these arguments

	if err := s.pool.Publisher().DeclareQueue(s.ctx, s.q, nil); !pool.IsRefusal(err) {
		t.Errorf("got %v for other arguments, want a refusal", err)
	}
	rig.Check(t, s.pool.Publisher().DeclareQueue(s.ctx, s.q, arguments))
	expect.Equal(t, s.proxy.Count(rig.ConnectionStartOk), 1)
}

// A node of RabbitMQ 3 that is still starting finds no marker, not even for the connection that has made it.
func TestAMarkerThatNobodyFindsYetIsNoOtherCluster(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	s.channel()
	var asked atomic.Int32
	s.proxy.Filter(func(f *rig.Frame) bool {
		at := bytes.Index(f.Payload, []byte(pool.DirectReplyPrefix))
		if f.Method() == rig.QueueDeclare && at >= 0 && asked.Add(1) <= 2 {
			f.Payload[at] = 'x'
		}
		return true
	})
	rig.Check(t, s.pool.Publisher().NewSender().Publish(s.ctx, pool.Publication{Key: s.q}))
	expect.Equal(t, asked.Load(), 4)
}
