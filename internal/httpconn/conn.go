// Package httpconn speaks HTTP/1.1 straight to a handler.
//
// It exists for speed: a request runs on the caller's goroutine alone, where net/http hands it
// between three. Answers are parsed by net/http.
package httpconn

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"syscall"
	"time"

	"amqp-supervisor/internal/transport"
)

const (
	// A connection that answered this recently is used without a look at whether it is still open.
	trustedFor = time.Millisecond
	// A body up to this size is copied behind the head, which saves a TLS record and a system call.
	copiedBody = 4 << 10
)

var errNotHTTP = fmt.Errorf("%w HTTP", transport.ErrUnreadable)

// Protocol is HTTP/1.1. loadTLS is called for each connection, and is nil for plain HTTP.
func Protocol(loadTLS func() (*tls.Config, error)) transport.Protocol {
	return transport.Protocol{Open: func(ctx context.Context, socket net.Conn) (transport.Conn, error) {
		cn := &conn{out: socket}
		if loadTLS != nil {
			settings, err := loadTLS()
			if err != nil {
				return nil, err
			}
			secured := tls.Client(socket, settings)
			if err := secured.HandshakeContext(ctx); err != nil {
				return nil, err
			}
			cn.out = secured
		}
		cn.limit = io.LimitedReader{R: cn.out, N: transport.MaxHeaderBytes}
		cn.Stream = transport.Stream{Socket: socket, In: bufio.NewReader(&cn.limit)}
		return cn, nil
	}}
}

type conn struct {
	transport.Stream
	out        net.Conn
	limit      io.LimitedReader
	head       transport.Header
	parts      net.Buffers // what is being written; kept here, it needs no allocation
	partsSpace [2][]byte
}

// Reserve looks whether the other side has closed the connection, or sent anything unasked.
func (cn *conn) Reserve(idle time.Duration) bool {
	if idle < trustedFor {
		return true
	}
	raw, err := cn.Socket.(syscall.Conn).SyscallConn()
	if err != nil {
		return false
	}
	quiet := false
	err = raw.Control(func(fd uintptr) {
		_, err := syscall.Read(int(fd), make([]byte, 1))
		quiet = errors.Is(err, syscall.EAGAIN)
	})
	return quiet && err == nil
}

// Greet sends a request with an invalid length, which a server refuses without calling its application.
func (cn *conn) Greet(deadline time.Time) error {
	_ = cn.Socket.SetDeadline(deadline)
	_, _ = io.WriteString(cn.out, "OPTIONS * HTTP/1.1\r\nHost: localhost\r\nContent-Length: none\r\nConnection: close\r\n\r\n") // a failure shows in the read

	_, err := cn.readHead() //nolint:bodyclose // the connection is closed
	return err
}

func (cn *conn) Exchange(_ context.Context, req *transport.Request) (resp transport.Response, reusable bool, err error) {
	written := cn.WriteAndRead(req, func() error { return cn.write(req) }, func() bool {
		resp, reusable, err = cn.read(req)
		return resp.Status/100 == 2
	})
	return resp, reusable && written, err
}

func (cn *conn) write(req *transport.Request) error {
	head := append(append(append(cn.head[:0], "POST "...), req.Target...), " HTTP/1.1\r\n"...)
	cn.head = append(head, req.Header...).WithNumber("Content-Length", len(req.Body)).End()
	if len(req.Body) <= copiedBody {
		cn.head = append(cn.head, req.Body...)
		_, err := cn.out.Write(cn.head)
		return err
	}
	cn.parts = append(cn.partsSpace[:0], cn.head, req.Body)
	_, err := cn.parts.WriteTo(cn.out)
	return err
}

func (cn *conn) read(req *transport.Request) (resp transport.Response, reusable bool, err error) {
	parsed, err := cn.readHead() //nolint:bodyclose // Close would read an endless body to its end
	if err != nil {
		return resp, false, err
	}
	resp = transport.Response{Status: parsed.StatusCode, Header: parsed.Header}
	if parsed.ContentLength != 0 {
		cn.limit.N = math.MaxInt64
		limit := req.BodyLimit(resp.Status)
		if limit == 0 {
			limit = transport.DrainBytes
			_ = cn.Socket.SetReadDeadline(time.Now().Add(transport.DrainTimeout))
		}
		resp.Body, resp.BodyErr = transport.ReadBody(parsed.Body, limit)
	}
	return resp, resp.BodyErr == nil && !parsed.Close && resp.Status >= http.StatusOK && cn.In.Buffered() == 0, nil
}

func (cn *conn) readHead() (*http.Response, error) {
	cn.limit.N = transport.MaxHeaderBytes
	if err := cn.AwaitAnswer(); err != nil {
		return nil, err
	}
	for {
		// The parser's own errors quote the answer at any length.
		parsed, err := http.ReadResponse(cn.In, nil)
		_, isNetwork := errors.AsType[*net.OpError](err)
		switch {
		case err == nil && parsed.StatusCode/100 == 1 && parsed.StatusCode != http.StatusSwitchingProtocols:
		case err == nil:
			return parsed, nil
		case cn.limit.N <= 0:
			return nil, transport.ErrHeadersTooLarge
		case isNetwork || errors.Is(err, io.ErrUnexpectedEOF):
			return nil, err
		default:
			return nil, errNotHTTP
		}
	}
}
