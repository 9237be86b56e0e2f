// Package fastcgi has a FastCGI server, such as php-fpm, run one script for each request.
//
// A connection carries one request and is closed. php-fpm gives each open connection a worker of
// its own, so one that was kept alive would take that worker from everybody else.
package fastcgi

import (
	"bufio"
	"context"
	"net"
	"sync"
	"time"

	"amqp-supervisor/internal/handler/transport"
)

// Protocol is FastCGI. script is the path of a file on the server's side.
func Protocol(script string) transport.Protocol {
	return transport.Protocol{OneRequest: true, Open: func(_ context.Context, socket net.Conn) (transport.Conn, error) {
		cn := connPool.Get().(*conn)
		cn.In.Reset(socket)
		cn.Socket = socket
		cn.script = script
		return cn, nil
	}}
}

// With a connection for each request, making their buffers anew would be much of the work.
var connPool = sync.Pool{New: func() any {
	return &conn{Stream: transport.Stream{In: bufio.NewReader(nil)}, text: bufio.NewReader(nil)}
}}

type conn struct {
	transport.Stream
	script  string
	encoder encoder
	text    *bufio.Reader // for the script's output
}

func (*conn) Reserve(time.Duration) bool { return false }

// Greet asks for one of the server's limits, which runs no script.
func (cn *conn) Greet(deadline time.Time) error {
	question := appendPair(nil, "FCGI_MPXS_CONNS", "")
	record := appendHeader(nil, getValues, 0, len(question), len(lineBreaks))
	record = append(record, question...)
	record = append(record, lineBreaks...)
	_ = cn.Socket.SetDeadline(deadline)
	_, _ = cn.Socket.Write(record) // a failure shows in the read
	h, err := readHeader(cn.In)
	if err == nil && h.kind != getValuesResult && h.kind != unknownType {
		return errNotFastCGI
	}
	return err
}

func (cn *conn) Exchange(_ context.Context, req *transport.Request) (resp transport.Response, reusable bool, err error) {
	defer connPool.Put(cn) // it is not reusable, so nobody calls it again
	records := cn.encoder.encode(req, cn.script, cn.Socket.LocalAddr())
	cn.WriteAndRead(req, func() error {
		_, err := records.WriteTo(cn.Socket)
		return err
	}, func() bool {
		err = cn.AwaitAnswer()
		if err == nil {
			resp, err = readAnswer(cn.In, cn.text, req.BodyLimit)
		}
		return false
	})
	if err != nil {
		return resp, false, err
	}
	// The side that closes first keeps its port in TIME_WAIT for a minute, and we would run out of ports.
	// So wait for the server to close.
	if _, isTCP := cn.Socket.(*net.TCPConn); isTCP {
		_ = cn.Socket.SetReadDeadline(time.Now().Add(transport.DrainTimeout))
		_, _ = cn.In.Discard(maxContent)
	}
	if err := cannotRun(&resp, cn.script); err != nil {
		return transport.Response{ErrorOutput: resp.ErrorOutput}, false, &transport.NotSentError{Err: err}
	}
	return resp, false, nil
}
