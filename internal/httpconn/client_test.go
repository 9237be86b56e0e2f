package httpconn

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"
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

func serve(t *testing.T, handle func(peer)) *url.URL {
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
	return &url.URL{Scheme: "http", Host: listener.Addr().String(), Path: "/hook"}
}

func open(t *testing.T, target, proxy *url.URL, settings *tls.Config) *Client {
	c := New(target, proxy, func(string) (*tls.Config, error) { return settings, nil }, time.Hour)
	t.Cleanup(c.Close)
	return c
}

func request(c *Client, size int) *Request {
	return &Request{
		Head: fmt.Appendf(c.AppendStart(nil), "Host: %s\r\nContent-Length: %d\r\n\r\n", c.target.Host, size), Body: make([]byte, size),
		Deadline: time.Now().Add(patience), BodyLimit: func(int) int64 { return 0 },
	}
}

func mustGet200(t *testing.T, c *Client, size int) {
	t.Helper()
	resp, err := c.Do(t.Context(), request(c, size))
	if err != nil || resp.Status != http.StatusOK {
		t.Fatalf("got %d, %v", resp.Status, err)
	}
}

func isConnectError(err error) bool {
	_, is := errors.AsType[*ConnectError](err)
	return is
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
		"endless 1xx":      {repeated: "HTTP/1.1 102 Processing\r\n\r\n", err: errHeadersTooLarge},
		"101":              {first: "HTTP/1.1 101 Switching Protocols\r\n\r\n", status: 101},
		"HTTP/1.0":         {first: "HTTP/1.0 201 Created\r\n\r\nbody", status: 201},
		"none":             {err: io.EOF},
		"not HTTP":         {first: "AMQP is spoken here\r\n", err: errNotHTTP},
		"cut in headers":   {first: "HTTP/1.1 200 OK\r\nA: b\r\n", err: io.ErrUnexpectedEOF},
		"endless header":   {first: "HTTP/1.1 200 OK\r\nA: ", repeated: strings.Repeat("b", 1000), err: errHeadersTooLarge},
		"dripping headers": {first: "HTTP/1.1 200 OK\r\n", repeated: "A: b\r\n", gap: 10 * time.Millisecond, err: os.ErrDeadlineExceeded},
		"cut in the body":  {first: strings.TrimSuffix(ok, "k"), status: 200, bodyErr: io.ErrUnexpectedEOF},
		"endless body":     {first: chunked, repeated: "10000\r\n" + strings.Repeat("b", 1<<16) + "\r\n", status: 200, bodyErr: ErrBodyTooLarge},
		"dripping body":    {first: chunked, repeated: "1\r\nb\r\n", gap: 10 * time.Millisecond, status: 200, bodyErr: os.ErrDeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := open(t, serve(t, func(p peer) {
				if p.answer(c.first) && c.repeated != "" {
					p.repeat(c.repeated, c.gap)
				}
			}), nil, nil)
			req := request(client, 10)
			if errors.Is(c.err, os.ErrDeadlineExceeded) {
				req.Deadline = time.Now().Add(time.Second)
			}
			if errors.Is(c.bodyErr, ErrBodyTooLarge) {
				req.BodyLimit = func(int) int64 { return 1 << 20 }
			}
			resp, err := client.Do(t.Context(), req)
			if resp.Status != c.status || !errors.Is(err, c.err) || !errors.Is(resp.BodyErr, c.bodyErr) || isConnectError(err) {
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
		c := open(t, serve(t, func(p peer) {
			last.Store(p.number)
			for more := true; more; {
				more = p.answer(answer)
			}
		}), nil, nil)
		for range 3 {
			if _, err := c.Do(t.Context(), request(c, 10)); err != nil {
				t.Fatal(err)
			}
		}
		if last.Load() != want {
			t.Errorf("%q: %d connections, want %d", answer, last.Load(), want)
		}
	}
}

func TestAConnectionThatEndedWhileIdleIsNotUsed(t *testing.T) {
	for _, farewell := range []string{"", "HTTP/1.1 408 Request Timeout\r\n\r\n"} {
		idle, ended := make(chan struct{}), make(chan struct{}, 2)
		c := open(t, serve(t, func(p peer) {
			p.answer(ok)
			if p.number == 1 {
				<-idle
				fmt.Fprint(p, farewell)
				p.Close()
				ended <- struct{}{}
			}
		}), nil, nil)
		mustGet200(t, c, 10)
		close(idle)
		<-ended
		c.idle[0].lastUsed = time.Now().Add(-time.Second)
		mustGet200(t, c, 10)
	}
}

func TestOnlyAPromptCloseOfAKeptConnectionIsStale(t *testing.T) {
	for work, want := range map[time.Duration]error{0: ErrStale, staleWithin: io.EOF} {
		c := open(t, serve(t, func(p peer) {
			p.answer(ok)
			p.answer("")
			time.Sleep(work)
		}), nil, nil)
		mustGet200(t, c, 10)
		c.idle[0].lastUsed = time.Now().Add(-10 * time.Second)
		if _, err := c.Do(t.Context(), request(c, 10)); !errors.Is(err, want) {
			t.Errorf("closed after %s: got %v, want %v", work, err, want)
		}
	}
}

func TestSweepClosesIdleConnections(t *testing.T) {
	closed := make(chan bool)
	c := open(t, serve(t, func(p peer) { closed <- p.answer(ok) && !p.answer(ok) }), nil, nil)
	mustGet200(t, c, 10)
	c.idle[0].lastUsed = time.Now().Add(-idleTimeout)
	c.sweep()
	if len(c.idle) != 0 || !<-closed {
		t.Error("the connection is still there")
	}
}

func TestItsContextAbortsARequestOnAKeptConnection(t *testing.T) {
	arrived := make(chan struct{})
	c := open(t, serve(t, func(p peer) {
		p.answer(ok)
		p.answer("")
		close(arrived)
		p.answer("")
	}), nil, nil)
	mustGet200(t, c, 10)
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-arrived; cancel() }()
	if _, err := c.Do(ctx, request(c, 10)); !errors.Is(err, net.ErrClosed) || isConnectError(err) {
		t.Errorf("in flight: got %v", err)
	}
	if _, err := c.Do(ctx, request(c, 10)); !isConnectError(err) {
		t.Errorf("afterwards: got %v", err)
	}
}

func TestAnAnswerBeforeALargeBodyIsRead(t *testing.T) {
	const size, tooLarge = 32 << 20, "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"
	for _, hangsUp := range []bool{true, false} {
		c := open(t, serve(t, func(p peer) {
			_, _ = http.ReadRequest(p.in)
			fmt.Fprint(p, tooLarge)
			if !hangsUp {
				<-t.Context().Done()
			}
		}), nil, nil)
		if resp, err := c.Do(t.Context(), request(c, size)); resp.Status != http.StatusRequestEntityTooLarge {
			t.Errorf("hangs up: %t; got %d, %v", hangsUp, resp.Status, err)
		}
	}

	received := make(chan int64, 1)
	c := open(t, serve(t, func(p peer) {
		if req, err := http.ReadRequest(p.in); err == nil {
			fmt.Fprint(p, ok)
			n, _ := io.Copy(io.Discard, req.Body)
			received <- n
		}
	}), nil, nil)
	mustGet200(t, c, size)
	if n := <-received; n != size {
		t.Errorf("a handler that accepted early got %d bytes", n)
	}
}
