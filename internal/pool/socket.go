package pool

import (
	"errors"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"
)

const writeTimeout = 10 * time.Second

// socket puts a deadline on every read and write of a broker connection. It sits below TLS,
// which cannot go on after a write has timed out.
type socket struct {
	net.Conn
	maxSilence atomic.Int64           // how long the broker may send nothing, in nanoseconds
	silent     atomic.Bool            // it has sent nothing for that long
	received   atomic.Int64           // bytes
	greeting   atomic.Pointer[string] // the first bytes that it sent
	alarm      atomic.Pointer[string] // why the broker blocks this connection, or nil
}

func (s *socket) Read(p []byte) (int, error) {
	if err := s.SetReadDeadline(time.Now().Add(time.Duration(s.maxSilence.Load()))); err != nil {
		return 0, err
	}
	n, err := s.Conn.Read(p)
	total := s.received.Add(int64(n))
	if isFirst := n > 0 && total == int64(n); isFirst {
		s.greeting.Store(new(string(p[:min(n, 8)])))
	}
	if err != nil {
		s.silent.CompareAndSwap(false, errors.Is(err, os.ErrDeadlineExceeded))
		// Close now: the library would first wait for a write in progress, which an alarm can block for ever.
		s.Close()
	}
	return n, err
}

// Write fails after writeTimeout without progress, except during a broker alarm. A new
// connection would be blocked too, and each would leave a half-sent message at the broker.
func (s *socket) Write(p []byte) (int, error) {
	written := 0
	for {
		if err := s.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
			return written, err
		}
		n, err := s.Conn.Write(p[written:])
		written += n
		if !errors.Is(err, os.ErrDeadlineExceeded) || n == 0 && s.alarm.Load() == nil {
			return written, err
		}
	}
}

// explainGreeting replaces a failed handshake's error where the port speaks something else.
func (s *socket) explainGreeting(err error, triedTLS bool) error {
	const tlsAlert = "\x15\x03"
	switch greeting := s.greeting.Load(); {
	case greeting == nil:
	case strings.HasPrefix(*greeting, "HTTP/"):
		return errors.New("this port speaks HTTP, as the management API does; AMQP is usually on 5672, or with TLS on 5671")
	case !triedTLS && strings.HasPrefix(*greeting, tlsAlert):
		return errors.New("this port speaks TLS; write amqps://")
	case triedTLS && strings.HasPrefix(*greeting, "AMQP"):
		return errors.New("this port speaks AMQP without TLS; write amqp://, or use the TLS port")
	}
	return err
}
