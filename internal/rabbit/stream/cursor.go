package stream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/rabbit/stored"
)

// A cursor reads past this many messages that are done. For more, a new one is quicker.
const longestPass = 1000

var (
	errCursorCancelled = errors.New("the broker cancelled the consumer, as it does when the stream is deleted or its node goes down")
	errFarBehind       = errors.New("the next message that is wanted is far ahead")
)

// cursor is the consumer that feeds a subscription. An ack removes nothing from a stream, and only asks for more. So a message
// is acked as it goes to the engine, and the cursor's own prefetch is merely how far it reads ahead.
type cursor struct {
	consumer
	readAhead int
	ended     context.Context // its cause says why
	end       context.CancelCauseFunc
	running   sync.WaitGroup

	deliveries atomic.Uint64
	isHeldUp   atomic.Bool // it has a message for which the engine has no room

	mu           sync.Mutex
	givesWay     bool   // it asks for no more messages
	taken, acked uint64 // delivery tags
}

// openCursor marks the messages below maybeSeen as redelivered.
func openCursor(s *stream, sub *subscription, readAhead int, maybeSeen int64) (*cursor, error) {
	opened, err := s.consume(offsetArguments(sub.progress.wanted()), readAhead)
	if err != nil {
		return nil, err
	}
	c := &cursor{consumer: opened, readAhead: readAhead}
	c.ended, c.end = context.WithCancelCause(context.Background())
	name := s.name()
	c.running.Go(func() { c.end(c.forward(name, sub, maybeSeen)) })
	c.running.Go(func() {
		if exception := <-c.channel.Closed(); exception != nil {
			c.end(fmt.Errorf("the broker closed the channel: %w", exception))
		}
	})
	return c, nil
}

func (c *cursor) forward(name string, sub *subscription, maybeSeen int64) error {
	for raw := range c.Deliveries {
		if c.deliveries.Add(1) == 1 {
			sub.noteFirstSize(len(raw.Body) + c.inbox.Size(raw.DeliveryTag))
		}
		offset, err := offsetOf(raw)
		if err != nil {
			return err
		}
		if !c.awaitRoom(sub.progress) {
			return nil
		}
		body, open := c.inbox.Take(raw.DeliveryTag)
		if !open {
			return amqp.ErrClosed
		}
		if sub.progress.arrive(offset) {
			raw.Redelivered = offset < maybeSeen
			sub.Receive(&engine.Delivery{Message: stored.FromStream(name, raw), Tag: uint64(offset), Body: body, Requeued: raw.Redelivered})
		} else {
			body.Free()
			if sub.progress.wanted()-offset > longestPass {
				return errFarBehind
			}
		}
		c.noteTaken(raw.DeliveryTag)
	}
	if c.channel.IsClosed() {
		return amqp.ErrClosed
	}
	return errCursorCancelled
}

func (c *cursor) awaitRoom(p *progress) bool {
	defer c.isHeldUp.Store(false)
	for !p.hasRoom() {
		c.isHeldUp.Store(true)
		select {
		case <-p.room:
		case <-c.ended.Done():
			return false
		}
	}
	return c.ended.Err() == nil
}

func (c *cursor) noteTaken(tag uint64) {
	c.mu.Lock()
	c.taken = tag
	isWorthAnAck := !c.givesWay && 2*(c.taken-c.acked) >= uint64(c.readAhead)
	c.mu.Unlock()
	if isWorthAnAck {
		c.ackTaken()
	}
}

// ackTaken is also called at each survey, so that the last messages of a quiet stream do not meet the consumer timeout.
func (c *cursor) ackTaken() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.taken > c.acked {
		c.acked = c.taken
		_ = c.channel.Ack(c.taken, true) // fails only with the channel
	}
}

// giveWayAfter keeps it from asking for more messages, from that delay on until resume. Where they fill
// the link, each of a survey's many calls would otherwise wait behind a whole read-ahead.
func (c *cursor) giveWayAfter(delay time.Duration) (resume func()) {
	hasGivenWay := make(chan struct{})
	timer := time.AfterFunc(delay, func() {
		c.setGivesWay(true)
		close(hasGivenWay)
	})
	return func() {
		if !timer.Stop() {
			<-hasGivenWay
			c.setGivesWay(false)
			c.ackTaken()
		}
	}
}

func (c *cursor) setGivesWay(givesWay bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.givesWay = givesWay
}

// close returns once nothing more goes to the engine.
func (c *cursor) close() {
	c.end(nil)
	c.channel.Close()
	c.running.Wait()
}
