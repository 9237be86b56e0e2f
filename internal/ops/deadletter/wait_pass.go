package deadletter

import (
	"cmp"
	"context"
	"time"

	"amqp-supervisor/internal/rabbit/stored"
)

// A wait queue's messages expire, so it may never count all that were returned.
const waitReturnPatience = 2 * time.Second

// waitPass is one pass over the messages that were in a wait queue when it began.
//
// A wait queue expires only the message at its head, so those that stay must keep their order. They stay unacked, and
// return together at the end. Once one of them is too near the delivery limit for that, the pass releases no more, and
// swaps all the rest for copies.
type waitPass struct {
	*retrier
	*reader
	window  *publishWindow
	delay   time.Duration
	total   int
	mayCopy bool

	endsAt      time.Time // when it stops releasing
	seen        int
	lastReturns int64 // how often the latest message had been returned
	// dueSoon are those that stay, but whose time may come while the pass waits for its rate.
	dueSoon      []waitingMessage
	dueSoonBytes int

	isCopying     bool
	hasPassedOver bool  // it has left a message that is to be released
	stopped       error // why it releases no more
}

// waitingMessage has been delivered, and not yet settled.
type waitingMessage struct {
	*stored.Waiting
	delivery *received
}

func (p *waitPass) run(ctx context.Context, queue string) error {
	ch, err := p.job.conn.OpenChannel()
	if err != nil {
		return err
	}
	p.reader = newReader(p.job.conn, ch, queue, p.job.memory)
	defer p.returnTheRest()
	p.allowExtraChannels(1 + p.total/maxKeepersPerChannel) // a batch of large messages has only one
	p.window = p.job.newPublishWindow(ch)
	p.endsAt = time.Now().Add(longestActing)
	if err := p.readAll(ctx); err != nil {
		return err
	}
	if err := p.window.drain(); err != nil {
		return err
	}
	return cmp.Or(p.flushAcks(true), p.stopped, p.target.refusal, ctx.Err())
}

// readAll requests each batch before it works on the one before, so that acks go out at once.
func (p *waitPass) readAll(ctx context.Context) (err error) {
	var batch []received
	for isEmpty := false; ; {
		left := p.total - p.seen - len(batch)
		wantsMore := left > 0 && !isEmpty && p.shouldGoOn(ctx)
		if wantsMore {
			if _, err := p.request(left); err != nil {
				return err
			}
		}
		for i := range batch {
			if err := p.handle(ctx, &batch[i]); err != nil {
				return err
			}
		}
		switch {
		case wantsMore:
			if batch, isEmpty, err = p.receive(); err != nil {
				return err
			}
		case isEmpty || p.seen >= p.total:
			return nil
		case !p.shouldGoOn(ctx):
			p.hasPassedOver = true
			return nil
		default:
			batch = nil
		}
	}
}

func (p *waitPass) shouldGoOn(ctx context.Context) bool {
	switch {
	case p.job.service.hurrying.Load():
		return false
	case p.isCopying, p.lastReturns > 0:
		// Copies go behind the unread messages, and returns behind those that an earlier pass has returned.
		// So it reads on to keep the order, even if nobody waits for it any more.
		return true
	default:
		return p.mayRelease(ctx)
	}
}

func (p *waitPass) mayRelease(ctx context.Context) bool {
	return ctx.Err() == nil && p.stopped == nil && !p.isCopying && (p.DryRun || time.Now().Before(p.endsAt))
}

// handle decides what becomes of one delivery.
func (p *waitPass) handle(ctx context.Context, d *received) error {
	m := waitingMessage{stored.FromWaitQueue(p.Queue.Name, &d.Delivery), d}
	p.seen++
	p.lastReturns = m.Returns
	p.job.progress.read(p.seen, p.total)
	switch {
	case m.WaitsForLater():
		p.job.progress.update(func(progress *Progress) { progress.Kept++ })
		return p.keep(m)
	case m.Due.Add(-p.delay).After(p.began):
		return p.keep(m) // it has failed since the retry began
	case p.DryRun:
		p.job.progress.handled()
		return p.keep(m)
	}
	if p.mayRelease(ctx) {
		p.stopped = p.awaitTurn(ctx, m)
		if p.stopped == nil {
			m.NotBefore = 0
			return p.sendHome(m, p.job.progress.handled)
		}
	}
	p.hasPassedOver = true
	return p.keep(m)
}

// awaitTurn waits for the rate, but keeps no message past the time at which it would have come by itself.
func (p *waitPass) awaitTurn(ctx context.Context, m waitingMessage) error {
	turn := time.Now().Add(p.pace.Reserve().Delay())
	if !m.Due.IsZero() && m.Due.Before(turn) {
		turn = m.Due
	}
	for len(p.dueSoon) > 0 && p.dueSoon[0].Due.Before(turn) {
		next := p.dueSoon[0]
		if err := p.target.awaitTime(ctx, p.window, next.Due); err != nil {
			return err
		}
		p.dueSoon[0] = waitingMessage{} // lets it be collected
		p.dueSoon = p.dueSoon[1:]
		p.dueSoonBytes -= decodedSize(next.delivery.memorySize())
		if err := p.sendHome(next, func() {}); err != nil {
			return err
		}
	}
	return p.target.awaitTime(ctx, p.window, turn)
}

// sendHome moves a message to its own queue, and calls moved once the broker has confirmed that.
func (p *waitPass) sendHome(m waitingMessage, moved func()) error {
	if err := p.loadBodyOf(m); err != nil {
		return err
	}
	return p.target.publishAsItIs(p.window, &m.Message, func(refusal error) {
		if refusal != nil {
			p.leaveUnacked(m)
			return
		}
		p.ack(m.delivery.handle)
		moved()
	})
}

// keep has a message go on waiting.
func (p *waitPass) keep(m waitingMessage) error {
	// After this return it must survive one more, by a crash. A classic queue counts none.
	isNearLimit := m.Returns > 0 && m.Returns+2 > p.job.traits.WaitDeliveryLimit
	p.isCopying = p.isCopying || isNearLimit && p.mayCopy
	if p.isCopying {
		return p.swapForCopy(m)
	}
	m.delivery.handle.keepInOrder()
	if !p.tryHoldUntilDue(m) {
		p.leaveUnacked(m)
	}
	return nil
}

func (p *waitPass) swapForCopy(m waitingMessage) error {
	if err := p.loadBodyOf(m); err != nil {
		return err
	}
	return p.window.publish(p.queue, m.Replacement(time.Now()), func(refusal error) {
		if refusal != nil {
			p.leaveUnacked(m)
			return
		}
		p.ack(m.delivery.handle)
	})
}

// tryHoldUntilDue is for a pass that is slow: the broker does not expire a message that is unacked.
func (p *waitPass) tryHoldUntilDue(m waitingMessage) bool {
	if p.PerSecond == 0 || p.DryRun || m.Due.IsZero() || m.Due.After(p.endsAt) {
		return false
	}
	bytes := p.dueSoonBytes + decodedSize(m.delivery.memorySize())
	if bytes > p.memory.mostHeld || p.memory.held.cover(bytes) != nil {
		return false
	}
	m.delivery = new(*m.delivery) // or it would keep its whole batch in memory
	p.dueSoon = append(p.dueSoon, m)
	p.dueSoonBytes = bytes
	return true
}

func (p *waitPass) loadBodyOf(m waitingMessage) error {
	err := p.loadBody(m.delivery)
	m.Body = m.delivery.Body
	return err
}

// leaveUnacked has a message return when its channel closes. Its body may not be used any more.
func (p *waitPass) leaveUnacked(m waitingMessage) { p.freeBody(m.delivery.handle) }

// returnTheRest closes one channel at a time, since the broker takes the messages of several back in any order.
func (p *waitPass) returnTheRest() {
	defer p.close()
	if p.consumer != nil {
		if _, err := p.stopConsuming(); err != nil {
			return
		}
	}
	for _, ch := range p.channels {
		counts, err := ch.Inspect(p.queue)
		ch.Close()
		if err != nil || ch.unacked > 0 && !p.awaitReady(counts.Ready+ch.unacked, waitReturnPatience) {
			return
		}
	}
}
