package httpconn

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
	"os"
	"syscall"
	"time"
)

const (
	maxHeaderBytes = 64 << 10
	// A body that nobody needs is read only to keep the connection, and only this far.
	drainBytes   = 64 << 10
	drainTimeout = 250 * time.Millisecond
	// A request up to this size fits in the socket's buffers, so writing it cannot wait for the handler.
	smallRequest = 128 << 10
)

// Why an answer was not read whole.
var (
	ErrBodyTooLarge    = errors.New("the answer's body is too large")
	errHeadersTooLarge = fmt.Errorf("the answer's headers exceed %d KiB", maxHeaderBytes>>10)
	errNotHTTP         = errors.New("the answer is not valid HTTP")
)

// Request is one POST.
type Request struct {
	Head     []byte // from the request line to the empty line
	Body     []byte
	Deadline time.Time
	Fresh    bool // do not use a kept-alive connection
	Check    bool // on a new connection, send only if it stays open for a moment
	// Address, if valid, is dialled in place of the URL's host, which remains the name for TLS.
	Address netip.Addr
	// ConnectTimeout, if set, bounds the opening of a TCP connection more tightly than usual.
	ConnectTimeout time.Duration
	// BodyLimit says how large a body may be that the caller needs for a status, or 0.
	BodyLimit func(status int) int64
}

// Response is an answer.
type Response struct {
	Status  int
	Header  http.Header
	Body    []byte
	BodyErr error // why Body is not whole
}

type conn struct {
	address    netip.Addr // of the request that opened it
	tcp        *net.TCPConn
	stream     net.Conn
	limit      io.LimitedReader
	in         *bufio.Reader
	parts      net.Buffers // what is being written; kept here, it needs no allocation
	partsSpace [2][]byte
	watched    context.Context
	unwatch    func() bool
	opened     time.Time
	lastUsed   time.Time // zero until it has served a request
	reused     time.Time // when the present request took it from the idle ones
}

func (cn *conn) close() {
	if cn.unwatch != nil {
		cn.unwatch()
	}
	cn.tcp.Close()
}

// closeWith has the connection close when ctx ends, and reports whether it is still open. The
// watch stays between requests, which mostly share one context, since setting it up costs CPU.
func (cn *conn) closeWith(ctx context.Context) (open bool) {
	if cn.watched == ctx {
		return ctx.Err() == nil
	}
	open = cn.unwatch == nil || cn.unwatch()
	cn.watched, cn.unwatch = ctx, context.AfterFunc(ctx, func() { cn.tcp.Close() })
	return open
}

// staysOpen waits for checkTime, in which a server that expects a request does nothing.
func (cn *conn) staysOpen() error {
	if err := cn.tcp.SetReadDeadline(time.Now().Add(checkTime)); err != nil {
		return err
	}
	cn.limit.N = maxHeaderBytes
	switch _, err := cn.in.Peek(1); {
	case err == nil, errors.Is(err, os.ErrDeadlineExceeded):
		return nil // whatever it sent unasked is read as its answer
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return errClosedEarly
	default:
		return err
	}
}

// isQuiet reports, without waiting, whether the other side has neither closed the
// connection nor sent anything unasked.
func (cn *conn) isQuiet() bool {
	raw, err := cn.tcp.SyscallConn()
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

func (cn *conn) exchange(req *Request) (resp Response, reusable bool, err error) {
	if err := cn.tcp.SetDeadline(req.Deadline); err != nil {
		return resp, false, &ConnectError{err}
	}
	// A handler may answer, as with 413, without reading the request. So a failed write
	// is not final, and a large one goes on beside the read.
	if len(req.Head)+len(req.Body) <= smallRequest {
		writeErr := cn.write(req)
		resp, reusable, err = cn.read(req)
		return resp, reusable && writeErr == nil, err
	}
	written := make(chan error, 1)
	go func() { written <- cn.write(req) }()
	resp, reusable, err = cn.read(req)
	if resp.Status/100 != 2 {
		cn.tcp.Close()
		reusable = false
	}
	return resp, <-written == nil && reusable, err
}

func (cn *conn) write(req *Request) error {
	cn.parts = append(cn.partsSpace[:0], req.Head, req.Body)
	_, err := cn.parts.WriteTo(cn.stream)
	return err
}

func (cn *conn) read(req *Request) (resp Response, reusable bool, err error) {
	cn.limit.N = maxHeaderBytes
	if _, err := cn.in.Peek(1); err != nil {
		return resp, false, cn.unanswered(err)
	}
	var parsed *http.Response
	for parsed == nil || parsed.StatusCode/100 == 1 && parsed.StatusCode != http.StatusSwitchingProtocols {
		if parsed, err = http.ReadResponse(cn.in, nil); err != nil { //nolint:bodyclose // Close would read an endless body to its end
			return resp, false, unreadable(err, &cn.limit)
		}
	}
	resp = Response{Status: parsed.StatusCode, Header: parsed.Header}
	if parsed.ContentLength != 0 {
		resp.Body, resp.BodyErr = cn.readBody(parsed, req.BodyLimit(resp.Status))
	}
	return resp, resp.BodyErr == nil && !parsed.Close && resp.Status >= http.StatusOK && cn.in.Buffered() == 0, nil
}

func (cn *conn) readBody(parsed *http.Response, limit int64) ([]byte, error) {
	cn.limit.N = math.MaxInt64
	if limit == 0 {
		limit = drainBytes
		if err := cn.tcp.SetReadDeadline(time.Now().Add(drainTimeout)); err != nil {
			return nil, err
		}
	}
	body, err := io.ReadAll(io.LimitReader(parsed.Body, limit+1))
	if int64(len(body)) > limit {
		err = ErrBodyTooLarge
	}
	return body, err
}

func (cn *conn) unanswered(err error) error {
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, net.ErrClosed):
		return err
	case !cn.lastUsed.IsZero() && time.Since(cn.reused) < staleWithin:
		return ErrStale
	case cn.lastUsed.IsZero() && op != nil && op.Op == "remote error":
		// In TLS 1.3 a refused client certificate shows only at the first read.
		return &ConnectError{err}
	default:
		return err
	}
}

// unreadable drops the parser's own errors, which quote the answer at any length.
func unreadable(err error, limit *io.LimitedReader) error {
	_, isNetwork := errors.AsType[*net.OpError](err)
	switch {
	case limit.N <= 0:
		return errHeadersTooLarge
	case isNetwork || errors.Is(err, io.ErrUnexpectedEOF):
		return err
	default:
		return errNotHTTP
	}
}
