package transport

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"amqp-supervisor/internal/clock"
)

const (
	dialTimeout = 5 * time.Second
	// How long a Check waits. A TCP forwarder, such as Docker's, accepts a connection even if the handler
	// is down. It finds that out within a round trip, and then closes the connection.
	checkTime = 100 * time.Millisecond
	// A connection that ends within this time does without TCP's keep-alive, which takes four system calls to set up.
	shortLived = time.Minute
	// How often a Unix socket is tried while its backlog is full.
	backlogPoll = 10 * time.Millisecond
)

// ErrClosedEarly is how a Check fails.
var ErrClosedEarly = errors.New("connections are closed before a request is sent, as by a forwarder whose handler is down")

// Endpoint is where sockets lead: to a handler or its proxy.
type Endpoint struct {
	Host, Port string
	Socket     string // the path of a Unix socket, in their place
}

func (e Endpoint) dial(ctx context.Context, dialer *net.Dialer, address netip.Addr) (net.Conn, error) {
	if e.Socket == "" {
		if address.IsValid() {
			e.Host = address.String()
		}
		return dialer.DialContext(ctx, "tcp", net.JoinHostPort(e.Host, e.Port))
	}
	// A full backlog means busy workers. TCP waits that out by itself.
	for {
		socket, err := dialer.DialContext(ctx, "unix", e.Socket)
		if !errors.Is(err, syscall.EAGAIN) {
			return socket, err
		}
		if !clock.Sleep(ctx, backlogPoll) {
			return nil, err
		}
	}
}

// open makes a connection for req, and extends req's deadline by the time that a check takes.
func (e Endpoint) open(ctx context.Context, protocol Protocol, req *Request) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, min(time.Until(req.Deadline), dialTimeout))
	defer cancel()
	dialer := net.Dialer{Timeout: req.ConnectTimeout}
	if protocol.OneRequest && time.Until(req.Deadline) <= shortLived {
		dialer.KeepAlive = -1
	}
	socket, err := e.dial(ctx, &dialer, req.Address)
	if err != nil {
		return nil, err
	}
	cn := &conn{address: req.Address, socket: socket, opened: time.Now(), users: 1}
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	cn.Conn, err = protocol.Open(ctx, socket)
	if !stop() {
		err = ctx.Err()
	}
	if err == nil && req.Check {
		req.Deadline = req.Deadline.Add(checkTime)
		err = cn.StaysOpen(checkTime)
		if errors.Is(err, ErrHungUp) {
			err = ErrClosedEarly
		}
	}
	if err != nil {
		socket.Close()
		return nil, err
	}
	return cn, nil
}

// Reachable reports whether the other side takes a connection and keeps it open. It sends no request.
func (e Endpoint) Reachable(ctx context.Context, protocol Protocol, address netip.Addr, deadline time.Time) bool {
	cn, err := e.open(ctx, protocol, &Request{Address: address, Deadline: deadline, Check: true})
	if err == nil {
		cn.close()
	}
	return err == nil
}

// Greet fails unless the other side answers in the protocol.
func (e Endpoint) Greet(ctx context.Context, protocol Protocol, address netip.Addr, deadline time.Time) error {
	cn, err := e.open(ctx, protocol, &Request{Address: address, Deadline: deadline})
	if err != nil {
		return err
	}
	defer cn.close()
	cn.closeWith(ctx)
	return cn.Greet(deadline)
}
