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
	const alarmLasts = 10*time.Minute - time.Second
	for name, c := range map[string]struct {
		bytesPerSecond int64
		alarm          bool
		want           time.Duration
	}{
		"silence":       {want: callTimeout},
		"a trickle":     {bytesPerSecond: 1, want: callTimeout},
		"heavy traffic": {bytesPerSecond: bulkBytes, want: longestCall},
		"an alarm":      {alarm: true, want: 10 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				near, far := net.Pipe()
				conn := &Conn{socket: &socket{Conn: near}}
				if c.alarm {
					conn.socket.alarm.Store(new("low on memory"))
					time.AfterFunc(alarmLasts, func() { conn.socket.alarm.Store(nil) })
				}
				traffic := make(chan struct{})
				defer close(traffic)
				go func() {
					for {
						select {
						case <-traffic:
							return
						case <-time.After(time.Second):
							conn.socket.received.Add(c.bytesPerSecond)
						}
					}
				}()
				began := time.Now()
				err := conn.call("a call", callTimeout, func() error {
					_ = far.SetReadDeadline(began.Add(time.Hour))
					_, err := far.Read(make([]byte, 1)) // ends when the socket is closed
					return err
				})
				overrun, _ := errors.AsType[*OverrunError](err)
				expect.Equal(t, overrun, &OverrunError{Call: "a call", Heard: c.bytesPerSecond > 0})
				expect.Equal(t, time.Since(began), c.want)
			})
		})
	}
}
