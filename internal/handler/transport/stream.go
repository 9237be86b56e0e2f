package transport

import (
	"bufio"
	"errors"
	"net"
	"os"
	"time"
)

// A request up to this size fits in the socket's buffers, so writing it cannot wait for the handler.
const smallRequest = 128 << 10

// Stream is the common part of HTTP/1.1 and FastCGI, which write and read a socket themselves, one request at a time.
type Stream struct {
	Socket net.Conn
	In     *bufio.Reader
}

// AwaitAnswer waits for the first byte.
func (s *Stream) AwaitAnswer() error {
	_, err := s.In.Peek(1)
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) || IsTLSAlert(err) {
		return err
	}
	return ErrHungUp
}

// StaysOpen implements Conn. Whatever the other side sends unasked is read as its answer.
func (s *Stream) StaysOpen(wait time.Duration) error {
	if err := s.Socket.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return err
	}
	if err := s.AwaitAnswer(); !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return nil
}

// WriteAndRead reports whether the request was written whole. A handler may answer, as with 413,
// without reading it. So a failed write is not final, and a large one goes on beside the read.
// read says whether the handler may still want the rest.
func (s *Stream) WriteAndRead(req *Request, write func() error, read func() (wantsRest bool)) bool {
	_ = s.Socket.SetDeadline(req.Deadline) // on a closed socket, the read fails too
	if len(req.Header)+len(req.Body) <= smallRequest {
		err := write()
		read()
		return err == nil
	}
	written := make(chan error, 1)
	go func() { written <- write() }()
	if !read() {
		_ = s.Socket.SetWriteDeadline(time.Unix(1, 0))
	}
	return <-written == nil
}

// IsTLSAlert reports whether the other side has ended a TLS session with an error.
func IsTLSAlert(err error) bool {
	op, is := errors.AsType[*net.OpError](err)
	return is && op.Op == "remote error"
}
