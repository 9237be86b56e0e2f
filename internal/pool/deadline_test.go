package pool

import (
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/test/expect"
)

func TestDeadlineIsExtendedOnlyForAKnownReason(t *testing.T) {
	const causeLasts = 10*time.Minute - time.Second
	const prefetch = 32
	for name, c := range map[string]struct {
		perSecond traffic
		alarm     bool
		uploading int64
		want      time.Duration
	}{
		"silence":    {want: callTimeout},
		"heartbeats": {perSecond: traffic{bytes: 8}, want: callTimeout},
		"an alarm":   {alarm: true, want: 10 * time.Minute},
		"an upload":  {uploading: 60 * slowestUplink, want: time.Minute + callTimeout},

		"one body on a narrow link":       {perSecond: traffic{bytes: 10_000}, want: 10*time.Minute + callTimeout},
		"a neighbour that overtakes":      {perSecond: traffic{bytes: 10_000, deliveries: 100}, want: callTimeout},
		"its own bodies, up to the bound": {perSecond: traffic{bytes: 10_000, deliveries: 100, ownDeliveries: 1}, want: 65 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				near, far := net.Pipe()
				ch := new(Channel)
				ch.prefetch.Store(prefetch)
				conn := &Conn{socket: &socket{Conn: near}, channels: []*Channel{ch}}
				conn.unconfirmedBytes.Store(c.uploading)
				if c.alarm {
					conn.socket.alarm.Store(new("low on memory"))
					time.AfterFunc(causeLasts, func() { conn.socket.alarm.Store(nil) })
				}
				ended := make(chan struct{})
				defer close(ended)
				go func() {
					for gap, until := time.Second/2, time.Now().Add(causeLasts); time.Now().Before(until); gap = time.Second {
						select {
						case <-ended:
							return
						case <-time.After(gap):
							conn.socket.received.Add(c.perSecond.bytes)
							conn.deliveries.Add(c.perSecond.deliveries)
							ch.deliveries.Add(c.perSecond.ownDeliveries)
						}
					}
				}()
				began := time.Now()
				err := conn.call(ch, "a call", callTimeout, func() error {
					_ = far.SetReadDeadline(began.Add(time.Hour))
					_, err := far.Read(make([]byte, 1)) // ends when the socket is closed
					return err
				})
				overrun, _ := errors.AsType[*OverrunError](err)
				expect.Equal(t, overrun, &OverrunError{Call: "a call", Heard: c.perSecond.bytes > 0})
				expect.Equal(t, time.Since(began), c.want)
			})
		})
	}
}
