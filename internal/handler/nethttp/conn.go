package nethttp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"

	"amqp-supervisor/internal/handler/transport"
)

// net/http stops sending an HTTP/1.1 request once it has the answer, so the answer waits this long for the rest.
const restOfRequest = time.Second

var (
	errProxyLogin    = errors.New("the proxy answers 407; put valid credentials in its URL")
	errAcceptedEarly = errors.New("it accepts a message that it has not read")
)

type conn struct {
	*protocol
	client *http.ClientConn
	claims atomic.Int32 // for HTTP/2: the requests that have been given room, and have not ended
}

// Reserve keeps its own count for HTTP/2. A server tells its limit on streams only after the first
// requests have gone out, and if net/http has reserved more than that, they wait for each other for ever.
func (cn *conn) Reserve(time.Duration) bool {
	if !cn.HTTP2 {
		return cn.client.Reserve() == nil
	}
	if cn.client.Available() == 0 || cn.claims.Load() >= cn.streamLimit.Load() {
		return false
	}
	cn.claims.Add(1)
	return true
}

// learnStreamLimit is for a connection that has had an answer, by when the server has told its limit.
func (cn *conn) learnStreamLimit() {
	// In this order, a stream that opens between the two reads is not counted twice.
	open := cn.client.InFlight()
	free := cn.client.Available()
	if free > 0 {
		cn.streamLimit.Store(int32(min(open+free, math.MaxInt32)))
	}
}

// Greet has nothing to add to the handshake of HTTP/2. It is not called for a handler behind a proxy.
func (cn *conn) Greet(time.Time) error { return nil }

func (cn *conn) StaysOpen(wait time.Duration) error {
	time.Sleep(wait)
	switch err := cn.client.Err(); {
	case err == nil, transport.IsTLSAlert(err):
		return err
	case cn.HTTP2:
		return cn.endedUnused()
	default:
		return transport.ErrHungUp
	}
}

// endedUnused is for HTTP/2, where net/http does not say why a connection has ended.
func (cn *conn) endedUnused() error {
	if cn.LoadTLS == nil {
		return transport.ErrHungUp
	}
	return transport.ErrSessionEnded
}

// progress is how far a request has got. net/http's goroutines write it.
type progress struct {
	begun    atomic.Bool // its headers are being written
	answered atomic.Bool
	cut      atomic.Bool // it was answered, and not written whole within restOfRequest
	written  chan struct{}
}

func (cn *conn) traceProgress(ctx context.Context) (context.Context, *progress) {
	p := &progress{written: make(chan struct{}, 1)}
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteHeaderField: func(string, []string) { p.begun.Store(true) },
		WroteRequest: func(httptrace.WroteRequestInfo) {
			select {
			case p.written <- struct{}{}:
			default:
			}
		},
		GotFirstResponseByte: func() {
			p.answered.Store(true)
			if cn.HTTP2 {
				return
			}
			select {
			case <-p.written:
			case <-time.After(restOfRequest):
				p.cut.Store(true)
			}
		},
	}), p
}

func (cn *conn) Exchange(parent context.Context, req *transport.Request) (transport.Response, bool, error) {
	ctx, cancel := context.WithDeadline(parent, req.Deadline)
	defer cancel()
	if cn.HTTP2 {
		defer cn.claims.Add(-1)
	}
	ctx, progress := cn.traceProgress(ctx)
	request, err := cn.newRequest(ctx, req)
	if err != nil {
		return transport.Response{}, false, &transport.NotSentError{Err: err}
	}
	answer, err := cn.client.RoundTrip(request)
	if err != nil && strings.Contains(err.Error(), "request header list larger") {
		// net/http refuses to send more headers than an HTTP/2 server allows. An HTTP/1.1 server would answer 431.
		return transport.Response{Status: http.StatusRequestHeaderFieldsTooLarge}, true, nil
	}
	if err != nil {
		return transport.Response{}, false, cn.translateError(ctx, progress, err)
	}
	defer answer.Body.Close()
	if cn.HTTP2 {
		defer cn.learnStreamLimit()
	}
	resp := transport.Response{Status: answer.StatusCode, Header: answer.Header}
	switch accepted := resp.Status/100 == 2; {
	case resp.Status == http.StatusProxyAuthRequired && cn.forwards():
		return transport.Response{}, false, &transport.NotSentError{Err: errProxyLogin}
	case resp.Status == http.StatusSwitchingProtocols:
		return resp, false, nil // its body is the connection
	case accepted && progress.cut.Load():
		return transport.Response{}, false, errAcceptedEarly
	case accepted && cn.HTTP2:
		select {
		case <-progress.written:
		case <-ctx.Done():
		}
	}
	limit := req.BodyLimit(resp.Status)
	if limit == 0 {
		limit = transport.DrainBytes
		if answer.ContentLength != 0 {
			defer time.AfterFunc(transport.DrainTimeout, cancel).Stop()
		}
	}
	resp.Body, resp.BodyErr = transport.ReadBody(answer.Body, limit)
	return resp, cn.HTTP2 || resp.BodyErr == nil && !answer.Close, nil
}

// forwards reports whether requests go to the proxy as they are, rather than through a tunnel.
func (cn *conn) forwards() bool {
	return cn.Proxy != nil && cn.Scheme == "http" && !strings.HasPrefix(cn.Proxy.Scheme, "socks")
}

func (cn *conn) newRequest(ctx context.Context, req *transport.Request) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "", bytes.NewReader(req.Body))
	if err != nil {
		return nil, err
	}
	request.Header["User-Agent"] = []string{""} // or net/http would name itself
	for name, value := range req.Header.Fields {
		request.Header[string(name)] = []string{string(value)}
	}
	request.Host = request.Header.Get("Host")
	// Opaque is sent as it is, so that no escape changes on the way.
	path, query, hasQuery := strings.Cut(string(req.Target), "?")
	u := request.URL
	u.Scheme = cn.Scheme
	u.Host = cn.Host
	u.Opaque = path
	u.RawQuery = query
	u.ForceQuery = hasQuery
	if cn.forwards() {
		u.Opaque = "//" + cn.Host + path
	} else if strings.HasPrefix(path, "//") {
		u.Opaque = "//" + request.Host + path
	}
	return request, nil
}

// translateError turns an error of net/http into one of package transport. The original may quote the answer at any length.
func (cn *conn) translateError(ctx context.Context, p *progress, err error) error {
	reset, isReset := errors.AsType[http2.StreamError](err)
	_, isNetwork := errors.AsType[*net.OpError](err)
	switch {
	case isReset && reset.Code == http2.ErrCodeRefusedStream:
		return &transport.NotSentError{Err: errors.New("it refuses the HTTP/2 stream")}
	case strings.Contains(err.Error(), "graceful shutdown GOAWAY"):
		return &transport.NotSentError{Err: errors.New("it shuts the HTTP/2 connection down before the request")}
	case transport.IsTLSAlert(err):
		return err
	case transport.IsTLSAlert(cn.client.Err()):
		return cn.client.Err()
	case cn.HTTP2 && !p.begun.Load():
		return &transport.NotSentError{Err: cmp.Or(ctx.Err(), cn.endedUnused())}
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return os.ErrDeadlineExceeded
	case ctx.Err() != nil:
		return net.ErrClosed
	case strings.Contains(err.Error(), "headers exceeded"),
		strings.Contains(err.Error(), "header list larger"),
		strings.Contains(err.Error(), "header list too large"):
		return transport.ErrHeadersTooLarge
	case isReset:
		return fmt.Errorf("its HTTP/2 stream was reset with %s", reset.Code)
	case !p.answered.Load():
		return transport.ErrHungUp
	case isNetwork || errors.Is(err, io.ErrUnexpectedEOF):
		return io.ErrUnexpectedEOF
	default:
		return errNotHTTP
	}
}
