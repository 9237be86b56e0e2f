// Package transport is a request and its answer, whatever the protocol, and the connections that
// carry them. Packages httpconn, nethttp and fastcgi each speak on one connection.
//
// The pool is our own because the caller must know whether the handler can have seen a request:
// only then can it cost an attempt. Nothing here sends a request twice.
package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"
)

const (
	// MaxHeaderBytes bounds the headers of an answer.
	MaxHeaderBytes = 64 << 10
	// DrainBytes bounds the reading of a body that nobody needs whole.
	DrainBytes = 64 << 10
	// DrainTimeout bounds the time for reading such a body.
	DrainTimeout = 250 * time.Millisecond
)

// Why there is no answer, or no whole one. A timeout is os.ErrDeadlineExceeded.
var (
	ErrHungUp          = errors.New("the connection was closed before an answer began")
	ErrUnreadable      = errors.New("the answer is not valid")
	ErrHeadersTooLarge = fmt.Errorf("the answer's headers exceed %d KiB", MaxHeaderBytes>>10)
	ErrBodyTooLarge    = errors.New("the answer's body is too large")
	// ErrSessionEnded stands for a TLS alert that net/http keeps to itself.
	ErrSessionEnded = errors.New("it ends the TLS session before a request, as when it refuses the client certificate")
	// ErrStale is a prompt ErrHungUp on a kept-alive connection. Most likely the handler had just
	// closed it as idle, but it may have seen the request.
	ErrStale = errors.New("a kept-alive connection was closed")
	// ErrOutOfStep is a kept-alive connection that ends with a complaint about the request's syntax, or with no
	// HTTP at all. A server does so when its handler has left the last body unread, and it takes that for this request's start.
	ErrOutOfStep = errors.New("a kept-alive connection may be out of step")
)

// NotSentError means that the handler cannot have seen the request.
type NotSentError struct{ Err error }

func (e *NotSentError) Error() string { return e.Err.Error() }
func (e *NotSentError) Unwrap() error { return e.Err }

// IsNotSent reports whether err is a NotSentError.
func IsNotSent(err error) bool {
	_, is := errors.AsType[*NotSentError](err)
	return is
}

// Request is one POST.
type Request struct {
	Target   []byte // the path and query, escaped
	Header   Header // with Host, and without Content-Length
	Body     []byte
	Deadline time.Time
	// BodyLimit says how large a body may be that the caller needs for a status, or 0.
	BodyLimit func(status int) int64

	Fresh bool // do not use a kept-alive connection
	Check bool // on a new connection, send only if it stays open for a moment
	// Address, if valid, is dialled in place of the endpoint's host.
	Address netip.Addr
	// ConnectTimeout, if set, bounds the opening of a socket more tightly than usual.
	ConnectTimeout time.Duration
}

// Response is an answer.
type Response struct {
	Status  int
	Header  http.Header
	Body    []byte
	BodyErr error // why Body is not whole
	// ErrorOutput is the start of what a FastCGI script wrote to its error stream. It may come with an error.
	ErrorOutput []byte
}

// ReadBody reads a body of up to limit bytes.
func ReadBody(body io.Reader, limit int64) ([]byte, error) {
	read, err := io.ReadAll(io.LimitReader(body, limit+1))
	if int64(len(read)) > limit {
		err = ErrBodyTooLarge
	}
	return read, err
}

// Protocol is a way to speak to a handler.
type Protocol struct {
	// Open makes any handshake on a new socket. The pool closes the socket, also when ctx ends meanwhile.
	Open func(ctx context.Context, socket net.Conn) (Conn, error)
	// Multiplexes says that a connection carries several requests at once.
	Multiplexes bool
	// KeepsBody says that a request's body may still be read after Exchange has returned.
	KeepsBody bool
	// OneRequest says that a connection ends with its first request.
	OneRequest bool
}

// Conn is a protocol on one socket.
type Conn interface {
	// Exchange sends a request and reads a bounded answer.
	Exchange(ctx context.Context, req *Request) (resp Response, reusable bool, err error)
	// Reserve claims room for another Exchange, without waiting. idle is the time since the last ended.
	Reserve(idle time.Duration) bool
	// StaysOpen sends nothing for that long, and fails with ErrHungUp if the other side closes meanwhile.
	StaysOpen(wait time.Duration) error
	// Greet finds out whether the other side speaks the protocol, with no message sent.
	Greet(deadline time.Time) error
}
