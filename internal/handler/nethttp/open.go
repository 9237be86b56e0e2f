// Package nethttp has net/http speak on one connection: for HTTP/2, and through proxies.
//
// It uses http.ClientConn and not the pool of http.Transport, which would send a request with an
// Idempotency-Key again by itself, and knows nothing of addresses or of a connection's age.
package nethttp

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"amqp-supervisor/internal/handler/transport"
)

var (
	errNotHTTP2 = fmt.Errorf("%w HTTP/2", transport.ErrUnreadable)
	errNotHTTP  = fmt.Errorf("%w HTTP", transport.ErrUnreadable)
)

// Settings say what to speak, and to whom.
type Settings struct {
	Scheme, Host string // of the handler's URL
	HTTP2        bool
	Proxy        *url.URL                    // to which the socket leads, or nil
	LoadTLS      func() (*tls.Config, error) // called for each connection; nil for plain HTTP
}

// Protocol is HTTP by those settings.
func Protocol(s Settings) transport.Protocol {
	p := &protocol{Settings: s}
	p.streamLimit.Store(usualStreamLimit)
	return transport.Protocol{Open: p.open, Multiplexes: s.HTTP2, KeepsBody: true}
}

// RFC 9113 asks servers to allow at least this many streams.
const usualStreamLimit = 100

type protocol struct {
	Settings
	streamLimit atomic.Int32 // as the server has last told it, on any connection
}

func (p *protocol) open(ctx context.Context, raw net.Conn) (transport.Conn, error) {
	socket := &socket{Conn: raw}
	if p.HTTP2 && p.LoadTLS == nil {
		socket.greeting = make(chan error, 1)
	}
	t, err := p.transportOver(socket)
	if err != nil {
		return nil, err
	}
	target := url.URL{Host: p.Host}
	cn := &conn{protocol: p}
	cn.client, err = t.NewClientConn(ctx, p.Scheme, net.JoinHostPort(target.Hostname(), target.Port()))
	if err != nil {
		return nil, p.notOpened(err)
	}
	cn.claims.Store(1)
	// Without TLS nothing has been agreed, so no request goes out before the server has spoken HTTP/2.
	if socket.greeting != nil {
		return cn, <-socket.greeting
	}
	return cn, nil
}

func (s Settings) transportOver(socket net.Conn) (*http.Transport, error) {
	t := &http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return socket, nil },
		Protocols:              new(http.Protocols),
		DisableCompression:     true,
		MaxResponseHeaderBytes: transport.MaxHeaderBytes,
		Proxy:                  http.ProxyURL(s.Proxy),
		OnProxyConnectResponse: func(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
			if resp.StatusCode != http.StatusOK {
				return fmt.Errorf("CONNECT was answered with %d", resp.StatusCode)
			}
			return nil
		},
	}
	t.Protocols.SetHTTP1(!s.HTTP2)
	t.Protocols.SetHTTP2(s.HTTP2)
	t.Protocols.SetUnencryptedHTTP2(s.HTTP2)
	if s.Proxy != nil && s.Proxy.Scheme == "https" {
		// The handler's CA, name and client certificate are not for its proxy.
		t.DialTLSContext = func(context.Context, string, string) (net.Conn, error) {
			return tls.Client(socket, &tls.Config{ServerName: s.Proxy.Hostname(), MinVersion: tls.VersionTLS12}), nil
		}
	}
	if s.LoadTLS == nil {
		return t, nil
	}
	var err error
	t.TLSClientConfig, err = s.LoadTLS()
	if err == nil && s.HTTP2 {
		t.TLSClientConfig.VerifyConnection = func(state tls.ConnectionState) error {
			if state.NegotiatedProtocol != "h2" {
				return errNotHTTP2
			}
			return nil
		}
	}
	return t, err
}

// notOpened cuts a proxy's error short, since net/http quotes garbage at any length.
func (s Settings) notOpened(err error) error {
	switch {
	case transport.IsTLSAlert(err) && strings.Contains(err.Error(), "no application protocol"), errors.Is(err, errNotHTTP2):
		return errNotHTTP2
	case s.Proxy == nil, transport.IsTLSAlert(err):
		return err
	default:
		return fmt.Errorf("through the proxy: %.300s", err.Error())
	}
}

// socket is a connection as net/http gets it.
type socket struct {
	net.Conn
	greeting chan error // gets whether the first bytes were those of an HTTP/2 server; nil if nobody asks
	first    sync.Once
	in       *bufio.Reader
}

// Write hides a failure, which the next read has too. Otherwise net/http would miss what a server
// has said before it closed the connection, such as 413 or that a certificate is refused.
func (s *socket) Write(p []byte) (int, error) {
	_, _ = s.Conn.Write(p)
	return len(p), nil
}

func (s *socket) Read(p []byte) (int, error) {
	if s.greeting == nil {
		return s.Conn.Read(p)
	}
	s.first.Do(func() {
		const typeAt, settingsFrame = 3, 4
		s.in = bufio.NewReaderSize(s.Conn, 16)
		switch start, err := s.in.Peek(typeAt + 1); {
		case err != nil:
			s.greeting <- transport.ErrHungUp
		case start[typeAt] != settingsFrame:
			s.greeting <- errNotHTTP2
		default:
			s.greeting <- nil
		}
	})
	return s.in.Read(p)
}
