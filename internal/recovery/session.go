package recovery

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

// session is a queue's time on one connection, from a set-up until something is lost or must be replaced.
type session struct {
	intake
	conn       Conn
	began      time.Time
	outset     outset
	handedOver uint64 // deliveries of its earlier intakes
	revoked    bool   // the broker has cancelled the consumer
	ended      chan struct{}
	replaced   sync.WaitGroup // earlier intakes that are working off their messages
}

// intake is one channel with at most one consumer.
type intake struct {
	channel    Channel
	inbox      *memlimit.Inbox
	consumer   Consumer             // nil while the queue is paused
	sub        *engine.Subscription // likewise
	tag        string
	listedTag  string // the last one that the management API listed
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
		l.noteInterruption(s, err)
		l.noteLoss(s, err)
	}
	l.known.link.Postponed = ""
	l.retire(s)
	return err
}

func (l *loop) noteLoss(s *session, err error) {
	now, link := time.Now(), &l.known.link
	link.Tried, link.Backlog, l.known.depths = link.Tried || s.conn != nil, nil, nil
	_, refused := errors.AsType[refusal](err)
	switch {
	case refused:
		l.forgetStalls()
		link.SetUp, link.Refused = false, link.Refused.Continue(now, pool.Describe(err))
	case s.conn == nil && l.supervisor.turnsAway(err):
		l.forgetStalls()
		link.Tried, link.SetUp, link.Refused = true, false, link.Refused.Continue(now, "cannot connect to the virtual host: "+err.Error())
	case s.conn == nil:
		if !l.VHost.Status().DownSince.IsZero() {
			l.forgetStalls()
		}
		link.SetUp, link.Refused = false, health.Condition{}
		link.Connecting = link.Connecting.Continue(now, "cannot connect to the broker: "+err.Error())
	case s.conn.Err() != nil:
		link.SetUp, link.Connecting = false, link.Connecting.Continue(now, describeLoss(s, err))
	default:
		link.Connecting = link.Connecting.Continue(now, pool.Describe(err))
	}
	l.beat()
}

// turnsAway reports whether a failed dial is a matter of one virtual host, on a broker that serves others.
func (s *Supervisor) turnsAway(err error) bool {
	return pool.IsTurnedAway(err) && s.Broker.Status().Connections > 0
}

// open sets the queue up in the same way, be it the first time or the thousandth.
// After an error, s has the parts that were opened, for retire.
func (l *loop) open(s *session) (err error) {
	link := &l.known.link
	link.Opening = health.Condition{Since: time.Now(), Reason: "the broker is slow to set the queue up"}
	l.beat()
	if l.work(func() { s.conn, err = l.lease.Conn(l.ctx) }); err != nil {
		return err
	}
	l.adopt()
	err = l.setUp(s)
	if !s.outset.began.IsZero() && pool.IsFatal(err) {
		return err // a message may be the cause, which is for noteInterruption to judge
	}
	guilty := l.lease.Blame(err)
	if guilty && l.proven != nil && (!reflect.DeepEqual(l.proven.Exchanges, l.plan().Exchanges) || !reflect.DeepEqual(l.proven.Bindings, l.plan().Bindings)) {
		l.fatal = err
	}
	if guilty || pool.IsRefusal(err) || errors.Is(err, topology.ErrStream) {
		return refusal{err}
	}
	if err != nil {
		return err
	}
	s.began, link.Opening, l.found.Consumed = time.Now(), health.Condition{}, true
	link.Tried, link.SetUp, link.Connecting = true, true, health.Condition{}
	l.learn(l.found)
	l.noteProven(l.plan())
	l.beat()
	return nil
}

func (l *loop) setUp(s *session) (err error) {
	var counts *pool.Counts
	plan, found := l.plan(), l.found.Invalidate()
	l.work(func() {
		err = s.conn.WithSpare(func(ch topology.Declarer) error {
			if err := l.ctx.Err(); err != nil {
				return err
			}
			return plan.Apply(l.noting(ch), &found)
		})
		if err != nil {
			return
		}
		if counts, err = s.openChannel(l.name); errors.Is(err, pool.ErrNoChannel) {
			l.retiring.Wait() // the last session's channel may be what is in the way
			counts, err = s.openChannel(l.name)
		}
		if pool.Code(err) == amqp.NotFound {
			err = cmp.Or(found.Refusal(), err) // which says why the queue is not there
		}
	})
	if l.found, l.known.link.Backlog = found, nil; err == nil && counts != nil {
		l.known.link.Backlog = new(counts.Ready)
	}
	if l.assess(); err != nil {
		return err
	}
	if counts == nil && !l.blind {
		l.log.Warn("this user may consume the queue but not inspect it: its backlog is unknown, and a lost consumer is replaced only every reconcile_interval")
	}
	if l.blind = counts == nil; !l.wantsSubscription() {
		l.forgetStalls()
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
	if s.sub != nil && !s.channel.IsClosed() && !s.revoked {
		l.prepareToLeave(s)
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
	case s.channel.IsClosed(), s.revoked && !s.sub.Ordered():
		s.sub.Release()
		l.retiring.Go(finish)
	case s.sub.Ordered() || l.settings.Load().Ordered():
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

// At a shutdown, messages near the delivery limit get this long to be copied.
const rescuePatience = 3 * time.Second

// prepareToLeave does what it can for a subscription that ends whether or not that is safe.
func (l *loop) prepareToLeave(s *session) {
	if l.ctx.Err() == nil {
		l.keepQueue()
		return
	}
	for giveUp := time.Now().Add(rescuePatience); s.sub.IsRescuing() && time.Now().Before(giveUp); {
		l.sleep(context.Background(), 10*time.Millisecond)
	}
}

// blameOverrun blames the queue for a call of its own that timed out. It ignores an exception
// that closes the connection, since every queue on that connection sees it.
func (l *loop) blameOverrun(err error) {
	if _, overran := errors.AsType[*pool.OverrunError](err); overran {
		l.lease.Blame(err)
	}
}
