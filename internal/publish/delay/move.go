package delay

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/clock"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/internal/rabbit/topology"
)

// On the way out of a wait queue the broker adds x-death and its kin, with queue names in them.
const brokerHeadroom = 2048

var errNoDestination = errors.New("it has no record of where it is to go, so it was not published with " + Header)

// move takes one message from the due queue to its next place: its exchange, a wait queue or the dead
// queue. The ack follows the confirm, so a crash in between repeats the message and never loses it.
type move struct {
	*session
	tag     uint64
	message message.Message
	parked  *memlimit.Body // if set, the body, which message then lacks
	// refusal is why its exchange has not taken it. That is not asked again while a copy is being tried.
	refusal        error
	refusalMayPass bool
}

// run tries until the message has moved or the session ends. Until then it counts as blocked.
func (m *move) run(ctx context.Context) {
	defer m.parked.Free()
	m.noteInHand("the broker has not confirmed a delayed message")
	defer m.noteOutOfHand()
	gaps := pool.NewBackOff(100*time.Millisecond, time.Second)
	for m.ending.Err() == nil {
		copiedTo, err := m.try(ctx)
		if err == nil {
			m.ack(copiedTo)
			return
		}
		m.noteInHand("a delayed message cannot move on: " + pool.Describe(err))
		clock.Sleep(m.ending, gaps.NextBackOff())
	}
}

// try names the queue that has got a copy, or none if the message has been released.
func (m *move) try(ctx context.Context) (copiedTo string, _ error) {
	due := time.UnixMilli(m.message.NotBefore)
	if time.Now().Before(due) {
		return m.copyToWait(ctx, due)
	}
	if m.refusal == nil {
		err := m.release(ctx, due)
		if !isFinal(err) && !mayPass(err) {
			return "", err
		}
		m.refusal = err
		m.refusalMayPass = mayPass(err) || m.IsSettingUp()
		m.message.Attempts++
	}
	if m.refusalMayPass && m.message.Attempts <= len(retryDelays) {
		return m.copyToWait(ctx, time.Now().Add(retryDelays[m.message.Attempts-1]))
	}
	if m.copyToDead(ctx) == nil {
		return m.plan.Dead.Name, nil
	}
	// In hand, enough such messages would fill the prefetch and hold up all others.
	return m.copyToWait(ctx, time.Now().Add(longestRetryDelay))
}

// isFinal reports whether a release has failed for a cause that someone has to mend.
func isFinal(err error) bool {
	isRefused := pool.IsRefusal(err) && !errors.Is(err, pool.ErrNoChannel)
	return isRefused || errors.Is(err, pool.ErrUnroutable) || errors.Is(err, pool.ErrTooLarge) || errors.Is(err, errNoDestination)
}

// mayPass reports whether a release has failed at a queue that is full or has no leader.
func mayPass(err error) bool {
	return errors.Is(err, pool.ErrNacked) || errors.Is(err, pool.ErrUnconfirmed)
}

func (m *move) release(ctx context.Context, due time.Time) error {
	if m.message.Exchange == "" && m.message.RoutingKey == m.Due.Name {
		return errNoDestination
	}
	pub := pool.Publication{Exchange: m.message.Exchange, Key: m.message.RoutingKey, Message: stored.Bare(&m.message), SharesChannel: true}
	err := m.publish(ctx, pub)
	if pub.Exchange != "" && pool.Code(err) == amqp.AccessRefused {
		// Under topic permissions, it may be another key on the channel that the broker has refused.
		pub.SharesChannel = false
		err = m.publish(ctx, pub)
	}
	if err != nil {
		return err
	}
	m.released.Add(1)
	m.noteFate(delivery.Ack)
	isReplayed := m.message.NotBefore == 0
	if !isReplayed && time.Since(due) > lateAfter {
		m.late.Add(1)
	}
	return nil
}

func (m *move) copyToWait(ctx context.Context, until time.Time) (queue string, _ error) {
	wait := m.waitQueueFor(until)
	return wait.Name, m.copyTo(ctx, wait, pool.Publication{Message: waitingCopy(&m.message), Headroom: brokerHeadroom})
}

func (m *move) copyToDead(ctx context.Context) error {
	dead := *m.plan.Dead
	failure := message.Failure{Error: "not released: " + pool.Describe(m.refusal), At: time.Now()}
	if err := m.copyTo(ctx, dead, pool.Publication{Message: stored.DeadLetter(&m.message, failure)}); err != nil {
		m.noteDeadRefused("delayed messages that cannot be released or dead-lettered wait again: " + pool.Describe(err))
		return err
	}
	m.noteFate(delivery.Dead)
	if m.logLimit.Allow() {
		m.Log.Warn("a delayed message was dead-lettered", "dead_queue", dead.Name, "message_id", m.message.MessageID, "error", failure.Error)
	}
	return nil
}

func (m *move) noteDeadRefused(reason string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.deadRefused = health.Condition{Since: time.Now(), Reason: reason}
}

// copyTo publishes to a wait queue or the dead queue, which it makes if need be.
func (m *move) copyTo(ctx context.Context, queue topology.Queue, pub pool.Publication) error {
	if err := m.sides.declare(ctx, queue); err != nil {
		return err
	}
	pub.Key = queue.Name
	err := m.publish(ctx, pub)
	if errors.Is(err, pool.ErrUnroutable) {
		m.sides.noteMissing(queue.Name)
	}
	if err != nil {
		return fmt.Errorf("cannot publish to %q: %w", queue.Name, err)
	}
	return nil
}

func (m *move) publish(ctx context.Context, pub pool.Publication) error {
	if m.acker.IsLost() {
		return amqp.ErrClosed // the broker has the original again
	}
	pub.Parked = m.parked
	pub.Bulk = true
	return m.sender.Publish(ctx, pub)
}

// ack leaves the original with the broker until its copy would outlive a crash.
func (m *move) ack(copiedTo string) {
	var untilDurable time.Duration
	if copiedTo != "" {
		untilDurable = m.sides.untilAck(copiedTo)
	}
	m.acker.AckAfter(untilDurable, m.tag)
	m.settled.Add(1)
}

func (m *move) noteFate(outcome delivery.Outcome) {
	if m.message.Replay != 0 {
		m.Fates.Record(m.message.Replay, outcome)
	}
}

func (m *move) noteInHand(reason string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inHand[m] = m.inHand[m].Continue(time.Now(), reason)
}

func (m *move) noteOutOfHand() {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.inHand, m)
}
