// Package nonblock reads and writes a socket without telling Go's scheduler.
//
// Package net tells the scheduler of each system call, in case it blocks. That wakes the runtime's
// sysmon thread, which then polls every 20 µs and hands processors to other threads. A busy queue pays for that in CPU.
// Go's sockets are non-blocking, so a raw system call is safe. Waiting until a socket is ready is still left to net.
//
// HTTP/1.1 connections to handlers use it, and so do those to the broker and to the daemon's own port.
package nonblock

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
	"unsafe"
)

// Only Linux allows system calls past the C library.
const isSupported = runtime.GOOS == "linux"

// Wrap returns conn with a faster Read and Write.
func Wrap(conn net.Conn) net.Conn {
	socket, is := conn.(syscall.Conn)
	if !is || !isSupported {
		return conn
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return conn
	}
	c := &wrapped{Conn: conn}
	c.reading = call{op: "read", number: syscall.SYS_READ, wait: raw.Read}
	c.writing = call{op: "write", number: syscall.SYS_WRITE, wait: raw.Write}
	c.reading.try = c.reading.once
	c.writing.try = c.writing.once
	return c
}

// IsQuiet reports whether a socket is open, with nothing to read. If not, it may have consumed a byte, so the caller closes the socket.
func IsQuiet(conn net.Conn) (quiet bool) {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return false
	}
	c := call{number: syscall.SYS_READ, bytes: make([]byte, 1)}
	err = raw.Control(func(fd uintptr) {
		if isSupported {
			quiet = !c.once(fd)
		} else {
			_, err := syscall.Read(int(fd), c.bytes)
			quiet = errors.Is(err, syscall.EAGAIN)
		}
	})
	return quiet && err == nil
}

type wrapped struct {
	net.Conn
	reading, writing call
}

func (c *wrapped) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	c.reading.mu.Lock()
	defer c.reading.mu.Unlock()
	n, err := c.reading.run(c, p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (c *wrapped) Write(p []byte) (written int, _ error) {
	c.writing.mu.Lock()
	defer c.writing.mu.Unlock()
	for written < len(p) {
		n, err := c.writing.run(c, p[written:])
		if err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

// call is the reading or the writing of a socket. Its state is here and not in a closure, which would be allocated each time.
type call struct {
	op     string
	number uintptr
	wait   func(try func(fd uintptr) bool) error
	try    func(fd uintptr) bool

	mu    sync.Mutex
	bytes []byte
	done  uintptr
	errno syscall.Errno
}

// once makes the system call, and reports false if the socket is not ready.
func (c *call) once(fd uintptr) (ended bool) {
	for {
		//nolint:gosec // as in syscall.Read
		c.done, _, c.errno = syscall.RawSyscall(c.number, fd, uintptr(unsafe.Pointer(&c.bytes[0])), uintptr(len(c.bytes)))
		if c.errno != syscall.EINTR {
			return c.errno != syscall.EAGAIN
		}
	}
}

// run fails with the errors that net would give.
func (c *call) run(conn net.Conn, p []byte) (int, error) {
	c.bytes = p
	err := errors.Unwrap(c.wait(c.try))
	c.bytes = nil
	if err == nil && c.errno != 0 {
		err = os.NewSyscallError(c.op, c.errno)
	}
	if err != nil {
		return 0, &net.OpError{Op: c.op, Net: conn.LocalAddr().Network(), Source: conn.LocalAddr(), Addr: conn.RemoteAddr(), Err: err}
	}
	return int(c.done), nil
}
