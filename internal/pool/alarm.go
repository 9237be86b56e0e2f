package pool

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A test for an alarm gets this long, and its result stands for as long.
const alarmCheckTime = time.Second

// Alarm is the reason for which the broker blocks this connection, or empty.
func (c *Conn) Alarm() string {
	if reason := c.socket.alarm.Load(); reason != nil {
		return *reason
	}
	return ""
}

// blocked is closed once the broker blocks this connection.
func (c *Conn) blocked() <-chan struct{} { return *c.alarmSignal.Load() }

func (c *Conn) noteBlocked(reason string) {
	if c.socket.alarm.Swap(&reason) == nil {
		close(*c.alarmSignal.Load())
	}
}

func (c *Conn) noteUnblocked() {
	if c.socket.alarm.Load() != nil {
		c.alarmSignal.Store(new(make(chan struct{})))
		c.socket.alarm.Store(nil)
	}
}

// Alarm is the reason for which the broker blocks publishing, or empty. The broker tells of an
// alarm only once something has been published.
func (p *Publisher) Alarm() string {
	if conn := p.openConn(); conn != nil {
		return conn.Alarm()
	}
	return ""
}

// CheckAlarm is Alarm, but first makes the broker tell by a publish that is rolled back. It does not
// where that would take a scarce channel, or block a connection that consumers share.
func (p *Publisher) CheckAlarm(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, alarmCheckTime)
	defer cancel()
	p.alarmCheck.Lock()
	defer p.alarmCheck.Unlock()
	isDue := p.Alarm() == "" && time.Since(p.alarmCheckedAt) >= alarmCheckTime
	isHarmless := !p.pool.channelLimit.isKnown() && !mustBorrow(p.slot().lastFailure())
	if isDue && isHarmless {
		if conn, err := p.slot().current(ctx); err == nil {
			_ = conn.TryPublishing(ctx) // only an alarm matters here
		}
		p.alarmCheckedAt = time.Now()
	}
	return p.Alarm()
}

// ErrAlarm means that the broker blocks publishing.
var ErrAlarm = errors.New("the broker blocks publishing")

// TryPublishing finds out whether the default exchange takes a message. It rolls the message back,
// so nothing is routed or counted. After ErrAlarm the connection is blocked until the alarm ends.
func (c *Conn) TryPublishing(ctx context.Context) error {
	return c.unlessBlocked(ctx, 5*time.Millisecond, c.publishAndRollBack)
}

func (c *Conn) publishAndRollBack() error {
	ch, err := c.openWithinLimit(serving)
	if err != nil {
		return err
	}
	defer ch.Close()
	err = ch.call("tx.rollback", callTimeout, func() error {
		if err := errors.Join(ch.raw.Tx(), ch.raw.Publish("", "", false, false, amqp.Publishing{})); err != nil {
			return err
		}
		return ch.raw.TxRollback()
	})
	if ch.IsClosed() {
		if exception := <-ch.closes; exception != nil {
			return exception
		}
	}
	return err
}

// unlessBlocked waits for call, and checks for an alarm at each interval. If there is one it returns
// ErrAlarm, and call goes on in the background until the alarm ends.
func (c *Conn) unlessBlocked(ctx context.Context, interval time.Duration, call func() error) error {
	outcome := make(chan error, 1)
	go func() { outcome <- call() }()
	for {
		select {
		case err := <-outcome:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(interval):
			if c.Alarm() != "" {
				return ErrAlarm
			}
		}
	}
}

func (c *Conn) awaitUnblocked(giveUp <-chan struct{}) {
	for c.Alarm() != "" {
		select {
		case <-giveUp:
			return
		case <-time.After(alarmCheckTime):
		}
	}
}
