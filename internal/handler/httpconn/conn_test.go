package httpconn

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"amqp-supervisor/internal/handler/transport"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

const (
	ok       = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	patience = 30 * time.Second
)

// peer is the server's end of a connection.
type peer struct {
	net.Conn
	in     *bufio.Reader
	number int32 // from 1, in the order of accepting
}

// answer reads a whole request and writes text. It reports whether there was a request.
func (p peer) answer(text string) bool {
	req, err := http.ReadRequest(p.in)
	if err == nil {
		_, _ = io.Copy(io.Discard, req.Body)
		fmt.Fprint(p, text)
	}
	return err == nil
}

// repeat writes text until the client hangs up.
func (p peer) repeat(text string, gap time.Duration) {
	for end := time.Now().Add(patience); time.Now().Before(end); time.Sleep(gap) {
		if _, err := io.WriteString(p, text); err != nil {
			return
		}
	}
}

func serve(t *testing.T, handle func(peer)) *transport.Pool {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for number := int32(1); ; number++ {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(peer{conn, bufio.NewReader(conn), number})
			}()
		}
	}()
	host, port, _ := net.SplitHostPort(listener.Addr().String())
	pool := transport.NewPool(transport.Endpoint{Host: host, Port: port}, Protocol(nil), time.Hour, nil)
	t.Cleanup(pool.Close)
	return pool
}

func request(size int) *transport.Request {
	return &transport.Request{
		Target: []byte("/hook"), Header: transport.Header(nil).With("Host", "handler"), Body: make([]byte, size),
		Deadline: time.Now().Add(patience), BodyLimit: func(int) int64 { return 0 },
	}
}

func TestOddAnswers(t *testing.T) {
	const chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
	for name, c := range map[string]struct {
		first, repeated string
		gap             time.Duration
		status          int
		err, bodyErr    error
	}{
		"1xx first":        {first: "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n" + ok, status: 200},
		"endless 1xx":      {repeated: "HTTP/1.1 102 Processing\r\n\r\n", err: transport.ErrHeadersTooLarge},
		"101":              {first: "HTTP/1.1 101 Switching Protocols\r\n\r\n", status: 101},
		"HTTP/1.0":         {first: "HTTP/1.0 201 Created\r\n\r\nbody", status: 201},
		"none":             {err: transport.ErrHungUp},
		"not HTTP":         {first: "AMQP is spoken here\r\n", err: errNotHTTP},
		"cut in headers":   {first: "HTTP/1.1 200 OK\r\nA: b\r\n", err: io.ErrUnexpectedEOF},
		"endless header":   {first: "HTTP/1.1 200 OK\r\nA: ", repeated: strings.Repeat("b", 1000), err: transport.ErrHeadersTooLarge},
		"dripping headers": {first: "HTTP/1.1 200 OK\r\n", repeated: "A: b\r\n", gap: 10 * time.Millisecond, err: os.ErrDeadlineExceeded},
		"cut in the body":  {first: strings.TrimSuffix(ok, "k"), status: 200, bodyErr: io.ErrUnexpectedEOF},
		"endless body":     {first: chunked, repeated: "10000\r\n" + strings.Repeat("b", 1<<16) + "\r\n", status: 200, bodyErr: transport.ErrBodyTooLarge},
		"dripping body":    {first: chunked, repeated: "1\r\nb\r\n", gap: 10 * time.Millisecond, status: 200, bodyErr: os.ErrDeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := serve(t, func(p peer) {
				if p.answer(c.first) && c.repeated != "" {
					p.repeat(c.repeated, c.gap)
				}
			})
			req := request(10)
			if errors.Is(c.err, os.ErrDeadlineExceeded) {
				req.Deadline = time.Now().Add(time.Second)
			}
			if errors.Is(c.bodyErr, transport.ErrBodyTooLarge) {
				req.BodyLimit = func(int) int64 { return 1 << 20 }
			}
			resp, err := client.Do(t.Context(), req)
			if resp.Status != c.status || !errors.Is(err, c.err) || !errors.Is(resp.BodyErr, c.bodyErr) || transport.IsNotSent(err) {
				t.Errorf("got %d, error %v, body error %v", resp.Status, err, resp.BodyErr)
			}
		})
	}
}

func TestWhichConnectionsAreKept(t *testing.T) {
	for answer, want := range map[string]int32{
		ok:                                1,
		"HTTP/1.1 204 No Content\r\n\r\n": 1,
		"HTTP/1.1 500 Oops\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nb\r\n0\r\n\r\n": 1,
		"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n":          3,
		ok + ok: 3, // the second must not pass for the next request's answer
	} {
		var last atomic.Int32
		c := serve(t, func(p peer) {
			last.Store(p.number)
			for more := true; more; {
				more = p.answer(answer)
			}
		})
		for range 3 {
			if _, err := c.Do(t.Context(), request(10)); err != nil {
				t.Fatal(err)
			}
		}
		if last.Load() != want {
			t.Errorf("%q: %d connections, want %d", answer, last.Load(), want)
		}
	}
}

func TestAConnectionThatEndedWhileIdleHasNoRoom(t *testing.T) {
	for _, farewell := range []string{"", "HTTP/1.1 408 Request Timeout\r\n\r\n"} {
		listener := rig.Listen(t, "127.0.0.1:0")
		defer listener.Close()
		socket := rig.Must(net.Dial("tcp", listener.Addr().String()))(t)
		defer socket.Close()
		cn, server := rig.Must(Protocol(nil).Open(t.Context(), socket))(t), rig.Must(listener.Accept())(t)
		defer server.Close()
		expect.Equal(t, cn.Reserve(time.Second), true)
		if fmt.Fprint(server, farewell); farewell == "" {
			server.Close()
		}
		rig.Await(t, "the end to show", func() bool { return !cn.Reserve(time.Second) })
	}
}

func TestARefusalDoesNotWaitForALargeBodyToBeRead(t *testing.T) {
	pool := serve(t, func(p peer) {
		_, _ = http.ReadRequest(p.in)
		fmt.Fprint(p, "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
		<-t.Context().Done()
	})
	req := request(32 << 20)
	req.Deadline = req.Deadline.Add(time.Hour)
	if resp, err := pool.Do(t.Context(), req); resp.Status != http.StatusRequestEntityTooLarge {
		t.Errorf("got %d, %v", resp.Status, err)
	}
}
