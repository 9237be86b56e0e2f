package queue

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
	"amqp-supervisor/internal/recovery"
)

// session is a queue's time on one connection, from a set-up until something is lost or must be replaced.
type session struct {
	*Connector
	consumerChannel // the present one
	conn            Conn
	began           time.Time
	ended           chan struct{}
	firstConsume    firstConsume
	lanes           []lane // nil until one has messages or is wanted
	lanesNeededAt   time.Time
	madeLanes       bool
	cancelled       bool // the broker has cancelled the consumer

	replaced           sync.WaitGroup // earlier channels, which are working off their messages
	replacedDeliveries uint64         // what those had been delivered
}

// consumerChannel is one channel with at most one consumer.
type consumerChannel struct {
	channel    Channel
	inbox      *memlimit.Inbox
	consumer   Consumer      // nil while the queue is paused
	sub        *subscription // nil while the queue is paused
	tag        string
	listedTag  string // the last one that the management API listed
	subscribed time.Time
}

// close waits until the last messages are settled, and returns the rest to the broker by closing
// the channel. A nack would return them too, but may send them to the back of their queue.
func (c consumerChannel) close() {
	if c.sub != nil {
		c.sub.drain()
	}
	if c.channel != nil {
		c.channel.Close()
	}
}

// open sets the queue up in the same way, be it the first time or the thousandth.
// After an error, the session has the parts that were opened, for Close.
func (s *session) open() (err error) {
	s.link.Opening = health.Condition{Since: time.Now(), Reason: "the broker is slow to set the queue up"}
	s.loop.Beat()
	s.loop.Work(func() { s.conn, err = s.lease.Conn(s.loop.Context()) })
	if err != nil {
		return err
	}
	s.loop.AwaitPauses()
	host, port := s.conn.Node()
	s.engine.SetBroker(delivery.Broker{Host: host, Port: port})
	s.adoptSettings()
	if err := s.judgeSetUp(s.setUp()); err != nil {
		return err
	}
	s.began = time.Now()
	s.found.Consumed = true
	s.link.Opening = health.Condition{}
	s.link.Connecting = health.Condition{}
	s.link.Tried = true
	s.link.SetUp = true
	s.noteFound(s.found)
	s.noteAccepted(s.plan())
	s.loop.Beat()
	return nil
}

// setUp declares the topology, opens the session's channel, and subscribes unless the queue is paused.
func (s *session) setUp() (err error) {
	var counts *pool.Counts
	plan := s.plan()
	found := s.found.Invalidate()
	s.loop.Work(func() { counts, err = s.declareAndInspect(plan, &found) })
	s.found = found
	s.link.Backlog = nil
	if err == nil && counts != nil {
		s.link.Backlog = new(counts.Ready)
	}
	s.assess()
	if err != nil {
		return err
	}
	if counts == nil && !s.cannotInspect {
		s.loop.Log.Warn("this user may consume the queue but not inspect it: " +
			"its backlog is unknown, and a lost consumer is replaced only every reconcile_interval")
	}
	s.cannotInspect = counts == nil
	if !s.wantsSubscription() {
		s.forgetStalls()
		return nil
	}
	return s.subscribe(counts)
}

// declareAndInspect returns nil counts for a user who may not ask for them.
func (s *session) declareAndInspect(plan *topology.Plan, found *topology.Found) (*pool.Counts, error) {
	err := s.conn.WithSpare(func(ch topology.Declarer) error {
		if err := s.loop.Context().Err(); err != nil {
			return err
		}
		return plan.Apply(s.noting(ch), found)
	})
	if err != nil {
		return nil, err
	}
	counts, err := s.openChannel()
	if errors.Is(err, pool.ErrNoChannel) {
		s.retiring.Wait() // the last session's channel may be what is in the way
		counts, err = s.openChannel()
	}
	if pool.Code(err) == amqp.NotFound {
		err = cmp.Or(found.Refusal(), err) // the refusal says why the queue is not there
	}
	return counts, err
}

func (s *session) openChannel() (_ *pool.Counts, err error) {
	if s.channel, err = s.conn.Channel(); err != nil {
		return nil, err
	}
	counts, err := s.channel.Inspect(s.name)
	if pool.Code(err) == amqp.AccessRefused {
		s.channel, err = s.conn.Channel() // the refusal has closed the first
		return nil, err
	}
	return &counts, err
}

// judgeSetUp tells the broker's refusal from a loss. It takes nil too, since the lease counts failures in a row.
func (s *session) judgeSetUp(err error) error {
	if !s.firstConsume.at.IsZero() && pool.IsFatal(err) {
		return err // a message may be the cause, which is for noteInterruption to judge
	}
	closedConn := s.lease.Blame(err)
	if closedConn && s.lastAccepted != nil && !routesAlike(s.lastAccepted, s.plan()) {
		s.fatalRefusal = err
	}
	if closedConn || pool.IsRefusal(err) || topology.IsWrongType(err) {
		return recovery.Refusal{Err: err}
	}
	return err
}

func routesAlike(a, b *topology.Plan) bool {
	return reflect.DeepEqual(a.Exchanges, b.Exchanges) && reflect.DeepEqual(a.Bindings, b.Bindings)
}

// Close implements recovery.Session.
func (s *session) Close(cause error) {
	if cause != nil && s.loop.Context().Err() == nil {
		s.noteInterruption(cause)
		s.noteLoss(cause)
	}
	s.link.Postponed = ""
	if s.conn == nil {
		return
	}
	if s.sub != nil && !s.channel.IsClosed() && !s.cancelled {
		s.prepareToLeave()
	}
	s.closeLanes()
	close(s.ended)
	s.leave()
	if s.tag != "" {
		s.lastConsumer.leftAt = time.Now()
		s.lastConsumer.lost = s.conn.Err() != nil
	}
}

// noteLoss tells health why there is no session.
func (s *session) noteLoss(err error) {
	now := time.Now()
	link := &s.link
	link.Tried = link.Tried || s.conn != nil
	link.Backlog = nil
	s.depths = nil
	_, refused := errors.AsType[recovery.Refusal](err)
	switch {
	case refused:
		s.forgetStalls()
		link.SetUp = false
		link.Refused = link.Refused.Continue(now, pool.Describe(err))
	case s.conn == nil && s.broker.refusesVHost(err):
		s.forgetStalls()
		link.Tried = true
		link.SetUp = false
		link.Refused = link.Refused.Continue(now, "cannot connect to the virtual host: "+err.Error())
	case s.conn == nil:
		if !s.vhost.Status().DownSince.IsZero() {
			s.forgetStalls()
		}
		link.SetUp = false
		link.Refused = health.Condition{}
		link.Connecting = link.Connecting.Continue(now, "cannot connect to the broker: "+err.Error())
	default:
		link.SetUp = link.SetUp && s.conn.Err() == nil
		link.Connecting = link.Connecting.Continue(now, s.describeLoss(err))
	}
	s.loop.Beat()
}

// At a shutdown, messages near the delivery limit get this long to be copied.
const rescuePatience = 3 * time.Second

// prepareToLeave does what it can for a subscription that ends whether or not that is safe.
func (s *session) prepareToLeave() {
	if s.loop.Context().Err() == nil {
		s.protectFromAutoDelete()
		return
	}
	giveUp := time.Now().Add(rescuePatience)
	for s.sub.isRescuing() && time.Now().Before(giveUp) {
		s.loop.Sleep(context.Background(), 10*time.Millisecond)
	}
}

// leave gives the subscription up. Its requests in flight finish and are acked, in the background where the order allows.
func (s *session) leave() {
	finish := func() {
		s.close()
		s.replaced.Wait()
		s.conn.Release()
	}
	switch {
	case s.sub == nil:
		s.retiring.Go(finish)
	case s.channel.IsClosed(), s.cancelled && !s.sub.Ordered():
		s.sub.release()
		s.retiring.Go(finish)
	case s.sub.Ordered() || s.loop.Settings().Ordered():
		// A new subscription that began earlier would let later messages overtake those in flight.
		s.sub.release()
		s.link.Opening = health.Condition{Since: time.Now(), Reason: "waiting for requests to end, to keep the order across a new subscription"}
		s.loop.Work(finish)
	default:
		s.sub.Retire()
		var err error
		s.loop.Work(func() { err = s.consumer.Cancel() })
		s.blameOverrun(err)
		s.retiring.Go(finish)
	}
}

// blameOverrun blames the queue for a call of its own that timed out. It ignores an exception
// that closes the connection, since every queue on that connection sees it.
func (s *Connector) blameOverrun(err error) {
	if _, overran := errors.AsType[*pool.OverrunError](err); overran {
		s.lease.Blame(err)
	}
}
