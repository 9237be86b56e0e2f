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

// Alarm is the reason for which the broker blocks publishing, or empty. The broker tells of an
// alarm only once something has been published.
func (p *Publisher) Alarm() string {
	if conn := p.openConn(); conn != nil {
		return conn.Alarm()
	}
	return ""
}

// CheckAlarm is Alarm after making the broker tell.
func (p *Publisher) CheckAlarm(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, alarmCheckTime)
	defer cancel()
	p.alarmCheck.Lock()
	defer p.alarmCheck.Unlock()
	if p.Alarm() == "" && time.Since(p.alarmCheckedAt) >= alarmCheckTime && !p.pool.channelLimit.isKnown() && !mustBorrow(p.slot().lastFailure()) {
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
	outcome := make(chan error, 1)
	go func() {
		ch, err := c.openWithinLimit(serving)
		if err == nil {
			err = ch.call("tx.rollback", callTimeout, func() error {
				if err := errors.Join(ch.raw.Tx(), ch.raw.Publish("", "", false, false, amqp.Publishing{})); err != nil {
					return err
				}
				return ch.raw.TxRollback()
			})
			if ch.IsClosed() {
				if exception := <-ch.closes; exception != nil {
					err = exception
				}
			}
			ch.Close()
		}
		outcome <- err
	}()
	for c.Alarm() == "" {
		select {
		case err := <-outcome:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(5 * time.Millisecond):
		}
	}
	return ErrAlarm
}
