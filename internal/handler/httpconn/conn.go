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
	"time"

	"amqp-supervisor/internal/handler/transport"
	"amqp-supervisor/internal/handler/transport/nonblock"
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
		cn := &conn{out: nonblock.Wrap(socket), vectored: socket}
		if loadTLS != nil {
			settings, err := loadTLS()
			if err != nil {
				return nil, err
			}
			secured := tls.Client(cn.out, settings)
			if err := secured.HandshakeContext(ctx); err != nil {
				return nil, err
			}
			cn.out = secured
			cn.vectored = secured
		}
		cn.received.from = cn.out
		cn.limit = io.LimitedReader{R: &cn.received, N: transport.MaxHeaderBytes}
		cn.Stream = transport.Stream{Socket: socket, In: bufio.NewReader(&cn.limit)}
		return cn, nil
	}}
}

type conn struct {
	transport.Stream
	out        net.Conn
	vectored   net.Conn // out, in the form that writes several parts at once
	last       lastAnswer
	received   counter
	limit      io.LimitedReader
	head       transport.Header
	parts      net.Buffers // what is being written; kept here, it needs no allocation
	partsSpace [2][]byte
}

// Reserve looks whether the other side has closed the connection, or sent anything unasked.
func (cn *conn) Reserve(idle time.Duration) bool {
	return idle < trustedFor || nonblock.IsQuiet(cn.Socket)
}

// Greet sends a request with an invalid length, which a server refuses without calling its application.
func (cn *conn) Greet(deadline time.Time) error {
	const invalid = "OPTIONS * HTTP/1.1\r\nHost: localhost\r\nContent-Length: none\r\nConnection: close\r\n\r\n"
	_ = cn.Socket.SetDeadline(deadline)
	_, _ = io.WriteString(cn.out, invalid) // a failure shows in the read
	if err := cn.awaitHead(); err != nil {
		return err
	}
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
	head := cn.head[:0]
	head = append(head, "POST "...)
	head = append(head, req.Target...)
	head = append(head, " HTTP/1.1\r\n"...)
	head = append(head, req.Header...)
	cn.head = head.WithNumber("Content-Length", len(req.Body)).End()
	if len(req.Body) <= copiedBody {
		cn.head = append(cn.head, req.Body...)
		_, err := cn.out.Write(cn.head)
		return err
	}
	cn.parts = append(cn.partsSpace[:0], cn.head, req.Body)
	_, err := cn.parts.WriteTo(cn.vectored)
	return err
}

func (cn *conn) read(req *transport.Request) (resp transport.Response, reusable bool, err error) {
	if err := cn.awaitHead(); err != nil {
		return resp, false, err
	}
	arrived, _ := cn.In.Peek(cn.In.Buffered()) // neither this nor Discard can fail
	if cn.last.isRepeatedBy(arrived, req) {
		_, _ = cn.In.Discard(len(arrived))
		return cn.last.parsed, true, nil
	}
	cn.last.begin(arrived)
	start := cn.received.bytes - len(arrived)
	resp, reusable, err = cn.parse(req)
	if reusable {
		cn.last.end(resp, cn.received.bytes-start, req)
	}
	return resp, reusable, err
}

func (cn *conn) parse(req *transport.Request) (resp transport.Response, reusable bool, err error) {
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

func (cn *conn) awaitHead() error {
	cn.limit.N = transport.MaxHeaderBytes
	return cn.AwaitAnswer()
}

func (cn *conn) readHead() (*http.Response, error) {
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
