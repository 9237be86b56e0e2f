package recovery

import (
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/dispatch"
	"amqp-supervisor/internal/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/topology"
)

// session is one channel with at most one consumer, under a tag of its own.
type session struct {
	conn     *pool.Conn
	channel  *pool.Channel
	tag      string
	consumer *pool.Consumer
	sub      *dispatch.Subscription // nil while the queue is paused
	began    time.Time
	leave    func() // releases the connection
}

// refusal is the broker's no to a set-up.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// runSession returns nil where the session was ended on purpose.
func (q *queue) runSession() error {
	s, err := q.open()
	if err == nil {
		err = q.supervise(s)
		q.blameOverrun(err)
	}
	if err != nil && q.ctx.Err() == nil {
		q.noteLoss(s, err)
	}
	q.retire(s)
	return err
}

func (q *queue) noteLoss(s *session, err error) {
	now, link := time.Now(), &q.link
	link.Tried, link.Backlog, q.depths = link.Tried || s.conn != nil, nil, nil
	_, refused := errors.AsType[refusal](err)
	switch {
	case refused:
		q.watch.Forget()
		link.SetUp, link.Refused = false, link.Refused.Continue(now, pool.Describe(err))
	case s.conn == nil:
		if !q.supervisor.pool.Status().DownSince.IsZero() {
			q.watch.Forget()
		}
		link.SetUp, link.Refused = false, health.Condition{}
		link.Connecting = link.Connecting.Continue(now, "cannot connect to the broker: "+err.Error())
	case s.conn.Err() != nil:
		link.SetUp, link.Connecting = false, link.Connecting.Continue(now, "connection lost: "+pool.Describe(s.conn.Err()))
	default:
		link.Connecting = link.Connecting.Continue(now, pool.Describe(err))
	}
	q.beat()
}

// open sets the queue up from the config alone, be it the first time or the thousandth.
// It returns whatever part of the session it got to, for retire.
func (q *queue) open() (*session, error) {
	s := &session{leave: func() {}}
	q.link.Opening = time.Now()
	q.beat()
	var release func()
	var err error
	if q.work(func() { s.conn, release, err = q.lease.Conn(q.ctx) }); err != nil {
		return s, err
	}
	s.leave = release
	err = q.setUp(s)
	if guilty := q.lease.Blame(err); guilty || pool.IsRefusal(err) {
		return s, refusal{err}
	}
	if err != nil {
		return s, err
	}
	s.began, q.link.Opening = time.Now(), time.Time{}
	q.link.Tried, q.link.SetUp, q.link.Connecting, q.link.Refused = true, true, health.Condition{}, health.Condition{}
	q.beat()
	return s, nil
}

func (q *queue) setUp(s *session) error {
	var depths topology.Depths
	var err error
	var counts *pool.Counts
	q.work(func() {
		err = s.conn.WithSpare(func(ch *pool.Channel) (err error) {
			if err = q.ctx.Err(); err == nil {
				depths, err = q.plan.Apply(ch)
			}
			return err
		})
		if err == nil {
			counts, err = s.openChannel(q.cfg.Name)
		}
	})
	if err != nil {
		return err
	}
	if counts == nil && !q.blind {
		q.log.Warn("this user may consume the queue but not inspect it: its backlog is unknown, and a lost consumer is replaced only every reconcile_interval")
	}
	q.depths, q.blind, q.link.Backlog = &depths, counts == nil, nil
	if counts != nil {
		q.link.Backlog = new(counts.Ready)
	}
	if q.isPaused() {
		q.watch.Forget()
		return nil
	}
	return q.subscribe(s, counts)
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

func (q *queue) subscribe(s *session, counts *pool.Counts) error {
	if err := q.awaitTurn(s, counts); err != nil {
		return err
	}
	var err error
	s.tag = q.supervisor.pool.NewTag(q.cfg.Name)
	prefetch := q.dispatcher.Prefetch()
	if q.work(func() { s.consumer, err = s.channel.Consume(q.cfg.Name, s.tag, prefetch) }); err != nil {
		return fmt.Errorf("consuming: %w", err)
	}
	q.link.Subscribed = time.Now()
	before := health.Sample{At: q.link.Subscribed, Consumers: 1} // for all that a blind user knows, there is another
	if counts != nil {
		before.Ready, before.Consumers = counts.Ready, counts.Consumers
	}
	// The last session may have ended between a delivery and the sample that would have shown it.
	if counts == nil || q.dispatcher.Flow().LastDelivery.After(q.watch.Stall().Since) {
		q.watch.Forget()
	}
	q.watch.Subscribed(before)
	s.sub = q.dispatcher.Attach(s.channel, s.consumer.Deliveries, prefetch)
	q.meter.Subscribed()
	q.log.Debug("subscribed", "tag", s.tag, "prefetch", prefetch)
	return nil
}

// retire lets a session's requests finish, acks them, and hands the rest back by closing the
// channel. A nack would do that too, but may send a message to the back of its queue.
func (q *queue) retire(s *session) {
	finish := func() {
		if s.sub != nil {
			s.sub.Drain()
		}
		if s.channel != nil {
			s.channel.Close()
		}
		s.leave()
	}
	if s.sub != nil {
		s.sub.Release()
	}
	if q.cfg.Ordered() && s.channel != nil && !s.channel.IsClosed() {
		// Giving up the subscription earlier would let later messages overtake those in flight.
		q.work(finish)
	} else {
		if s.sub != nil && !s.channel.IsClosed() {
			var err error
			q.work(func() { err = s.consumer.Cancel() })
			q.blameOverrun(err)
		}
		q.retiring.Go(finish)
	}
	if s.tag != "" {
		q.order.left(time.Now(), s.conn.Err() != nil)
	}
}

// blameOverrun is for calls of a running session. An exception that closes the connection
// then is seen by every queue on it, and points to none.
func (q *queue) blameOverrun(err error) {
	if _, overran := errors.AsType[*pool.OverrunError](err); overran {
		q.lease.Blame(err)
	}
}
