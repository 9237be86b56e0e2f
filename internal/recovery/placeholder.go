package recovery

import (
	"context"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stored"
)

// A delivery that is on its way arrives within this time.
const deliveryTime = 100 * time.Millisecond

// placeholder is a consumer that keeps an auto-delete queue in being while the queue has no
// subscription. AMQP has no consumer that takes nothing, so it holds one message, untouched.
type placeholder struct {
	conn     Conn // nil while there is none
	channel  Channel
	consumer Consumer
	dueAt    time.Time // of its replacement, which keeps it clear of the consumer timeout
	retryAt  time.Time // after a failure to get one
}

func (p *placeholder) exists() bool { return p.conn != nil && !p.channel.IsClosed() }

// mayEndSession reports whether the subscription can be given up now at no risk to a message or to
// the queue. If so, the caller must end the session.
func (l *loop) mayEndSession(s *session) bool {
	return s.sub == nil || l.mayUnsubscribe(s, s.sub.Ordered())
}

// mayUnsubscribe is mayEndSession for a session with a subscription. If the next cannot start until
// this one's requests have ended, as on an ordered queue, it waits for a moment with none in flight.
func (l *loop) mayUnsubscribe(s *session, nextWaits bool) bool {
	return s.sub.MayReturn() && l.mayGetPlaceholder() && (!nextWaits || l.Engine.SeekQuiet()) && l.keepQueue()
}

func (l *loop) mayGetPlaceholder() bool { return !time.Now().Before(l.placeholder.retryAt) }

// keepQueue reports whether the queue will outlast its subscription, and sees to that if need be.
func (l *loop) keepQueue() bool {
	now, old := time.Now(), l.placeholder
	switch {
	case !l.known.traits.MayAutoDelete:
		l.dropPlaceholder()
		return true
	case old.exists() && now.Before(old.dueAt), !l.mayGetPlaceholder():
		return old.exists()
	}
	next := placeholder{dueAt: now.Add(min(l.health().ReconcileInterval, l.known.traits.ConsumerTimeout/2))}
	var countsReturns bool
	var err error
	if l.work(func() { countsReturns, err = l.openPlaceholder(&next) }); err != nil {
		l.work(next.close)
		l.placeholder.retryAt = next.dueAt
		l.log.Debug("no placeholder for a queue that may be auto-delete", "error", pool.Describe(err))
		// With no channel for another, a fresh delivery keeps the old one clear of the timeout.
		if old.exists() {
			l.work(func() { _ = requeueFirst(old.consumer) }) // an error means that it has ended
		}
		return old.exists()
	}
	l.dropPlaceholder()
	if l.placeholder = next; countsReturns {
		l.found.Queue.Type = config.TypeQuorum // which is never auto-delete
		l.assess()
		l.dropPlaceholder()
	}
	return true
}

func (l *loop) openPlaceholder(p *placeholder) (countsReturns bool, err error) {
	ctx, cancel := context.WithTimeout(l.ctx, 5*time.Second)
	defer cancel()
	conn, err := l.lease.Conn(ctx)
	if err != nil {
		return false, err
	}
	if p.channel, err = conn.Channel(); err != nil {
		conn.Release()
		return false, err
	}
	p.conn = conn
	discard := l.Engine.NewInbox()
	discard.Close()
	p.channel.Divert(discard)
	p.consumer, err = p.channel.Consume(l.name, l.VHost.NewTag(l.name), 1)
	if err != nil || l.known.traits.Type != "" {
		return false, err
	}
	first := p.consumer.Peek(deliveryTime)
	return first != nil && stored.ReturnsOf(first) > 0, nil
}

func requeueFirst(consumer Consumer) error {
	if consumer.Peek(deliveryTime) == nil {
		return nil
	}
	return consumer.Requeue()
}

func (p *placeholder) close() {
	if p.conn != nil {
		p.channel.Close()
		p.conn.Release()
	}
}

// renewPlaceholder is for while the queue has no subscription.
func (l *loop) renewPlaceholder() {
	if l.placeholder.exists() {
		l.keepQueue()
	}
}

func (l *loop) dropPlaceholder() {
	if old := l.placeholder; old.conn != nil {
		l.work(old.close)
		l.placeholder = placeholder{}
	}
}
