package recovery

import (
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/dispatch"
	"amqp-supervisor/internal/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/topology"
)

// session is a queue's time on one connection, from a set-up until something is lost or must be replaced.
type session struct {
	intake
	conn     Conn
	began    time.Time
	ended    chan struct{}
	replaced sync.WaitGroup // earlier intakes that are working off their messages
}

// intake is one channel with at most one consumer.
type intake struct {
	channel    Channel
	consumer   Consumer               // nil while the queue is paused
	sub        *dispatch.Subscription // likewise
	tag        string
	subscribed time.Time
}

// refusal is the broker's no to a set-up.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// runSession returns nil where the session was ended on purpose.
func (l *loop) runSession() error {
	s := &session{ended: make(chan struct{})}
	err := l.open(s)
	if err == nil {
		err = l.supervise(s)
		l.blameOverrun(err)
	}
	if err != nil && l.ctx.Err() == nil {
		l.noteLoss(s, err)
	}
	l.retire(s)
	return err
}

func (l *loop) noteLoss(s *session, err error) {
	now, link := time.Now(), &l.known.link
	link.Tried, link.Backlog, l.known.depths = link.Tried || s.conn != nil, nil, nil
	_, refused := errors.AsType[refusal](err)
	switch {
	case refused:
		l.watch.Forget()
		link.SetUp, link.Refused = false, link.Refused.Continue(now, pool.Describe(err))
	case s.conn == nil:
		if !l.supervisor.Broker.Status().DownSince.IsZero() {
			l.watch.Forget()
		}
		link.SetUp, link.Refused = false, health.Condition{}
		link.Connecting = link.Connecting.Continue(now, "cannot connect to the broker: "+err.Error())
	case s.conn.Err() != nil:
		link.SetUp, link.Connecting = false, link.Connecting.Continue(now, "connection lost: "+pool.Describe(s.conn.Err()))
	default:
		link.Connecting = link.Connecting.Continue(now, pool.Describe(err))
	}
	l.beat()
}

// open sets the queue up from the config alone, be it the first time or the thousandth.
// After an error, s has the parts that were opened, for retire.
func (l *loop) open(s *session) (err error) {
	link := &l.known.link
	link.Opening = health.Condition{Since: time.Now(), Reason: "the broker is slow to set the queue up"}
	l.beat()
	if l.work(func() { s.conn, err = l.lease.Conn(l.ctx) }); err != nil {
		return err
	}
	l.applied = l.settings.Load()
	l.watch.SingleActive, l.watch.Classic = l.applied.SingleActiveConsumer, l.applied.Type == config.TypeClassic
	err = l.setUp(s)
	if guilty := l.lease.Blame(err); guilty || pool.IsRefusal(err) {
		return refusal{err}
	}
	if err != nil {
		return err
	}
	s.began, link.Opening = time.Now(), health.Condition{}
	link.Tried, link.SetUp, link.Connecting, link.Refused = true, true, health.Condition{}, health.Condition{}
	l.beat()
	return nil
}

func (l *loop) plan() *topology.Plan { return l.applied.plan.WithHighWaits(l.Copies.InUse) }

func (l *loop) setUp(s *session) (err error) {
	var depths topology.Depths
	var counts *pool.Counts
	l.work(func() {
		err = s.conn.WithSpare(func(ch topology.Declarer) (err error) {
			if err = l.ctx.Err(); err == nil {
				depths, err = l.plan().Apply(ch)
			}
			return err
		})
		if err == nil {
			counts, err = s.openChannel(l.name)
		}
	})
	if err != nil {
		return err
	}
	if counts == nil && !l.blind {
		l.log.Warn("this user may consume the queue but not inspect it: its backlog is unknown, and a lost consumer is replaced only every reconcile_interval")
	}
	l.known.depths, l.blind, l.known.link.Backlog = &depths, counts == nil, nil
	if counts != nil {
		l.known.link.Backlog = new(counts.Ready)
	}
	if l.isPaused() {
		l.watch.Forget()
		return nil
	}
	return l.subscribe(s, counts)
}

// openChannel opens the session's channel and asks about the queue on it. The counts are
// nil for a user who may not ask.
func (s *session) openChannel(queue string) (_ *pool.Counts, err error) {
	if s.channel, err = s.conn.Channel(); err != nil {
		return nil, err
	}
	counts, err := s.channel.Inspect(queue)
	if pool.Code(err) == amqp.AccessRefused {
		s.channel, err = s.conn.Channel()
		return nil, err
	}
	return &counts, err
}

func (l *loop) subscribe(s *session, counts *pool.Counts) error {
	if err := l.awaitTurn(s.channel, counts); err != nil {
		return err
	}
	// The last session may have ended between a delivery and the sample that would have shown it.
	if counts == nil || l.Dispatcher.Flow().LastDelivery.After(l.watch.Stall().Since) {
		l.watch.Forget()
	}
	if err := l.consume(&s.intake); err != nil {
		return err
	}
	l.known.link.Subscribed = s.subscribed
	before := health.Sample{At: s.subscribed, Consumers: 1} // a user who may not ask must assume another consumer
	if counts != nil {
		before.Ready, before.Consumers = counts.Ready, counts.Consumers
	}
	l.watch.Subscribed(before)
	return nil
}

// consume starts a consumer on in's channel, under a tag of its own.
func (l *loop) consume(in *intake) (err error) {
	in.tag = l.supervisor.Broker.NewTag(l.name)
	prefetch := l.Dispatcher.Prefetch()
	if l.work(func() { in.consumer, err = in.channel.Consume(l.name, in.tag, prefetch) }); err != nil {
		return fmt.Errorf("consuming: %w", err)
	}
	in.subscribed = time.Now()
	in.sub = l.Dispatcher.Attach(in.channel, in.consumer.Deliveries, prefetch)
	l.Meter.Subscribed()
	l.log.Debug("subscribed", "tag", in.tag, "prefetch", prefetch)
	return nil
}

// close waits until the last messages are settled, and returns the rest to the broker by closing
// the channel. A nack would return them too, but may send them to the back of their queue.
func (in intake) close() {
	if in.sub != nil {
		in.sub.Drain()
	}
	if in.channel != nil {
		in.channel.Close()
	}
}

// retire ends a session. Its requests in flight finish, and are acked.
func (l *loop) retire(s *session) {
	if s.conn == nil {
		return
	}
	close(s.ended)
	finish := func() {
		s.close()
		s.replaced.Wait()
		s.conn.Release()
	}
	switch {
	case s.sub == nil:
		l.retiring.Go(finish)
	case s.channel.IsClosed():
		s.sub.Release()
		l.retiring.Go(finish)
	case l.applied.Ordered() || l.settings.Load().Ordered():
		// Giving up the subscription earlier would let later messages overtake those in flight.
		s.sub.Release()
		l.known.link.Opening = health.Condition{Since: time.Now(), Reason: "waiting for requests to end, to keep the order across a new subscription"}
		l.work(finish)
	default:
		s.sub.Retire()
		var err error
		l.work(func() { err = s.consumer.Cancel() })
		l.blameOverrun(err)
		l.retiring.Go(finish)
	}
	if s.tag != "" {
		l.order.left(time.Now(), s.conn.Err() != nil)
	}
}

// blameOverrun blames the queue for a call of its own that timed out. It ignores an exception
// that closes the connection, since every queue on that connection sees it.
func (l *loop) blameOverrun(err error) {
	if _, overran := errors.AsType[*pool.OverrunError](err); overran {
		l.lease.Blame(err)
	}
}
