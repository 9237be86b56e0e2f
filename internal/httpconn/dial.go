package httpconn

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/proxy"
)

const dialTimeout = 5 * time.Second

var defaultPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

func port(u *url.URL) string { return cmp.Or(u.Port(), defaultPorts[u.Scheme]) }

func address(u *url.URL) string { return net.JoinHostPort(u.Hostname(), port(u)) }

// forwards reports whether requests go to the proxy as they are, rather than through a tunnel.
func (c *Client) forwards() bool {
	return c.proxy != nil && c.target.Scheme == "http" && !isSOCKS(c.proxy)
}

func isSOCKS(u *url.URL) bool { return strings.HasPrefix(u.Scheme, "socks") }

func (c *Client) dial(ctx context.Context, req *Request) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, min(time.Until(req.Deadline), dialTimeout))
	defer cancel()
	peer := address(cmp.Or(c.proxy, c.target))
	if req.Address.IsValid() {
		peer = net.JoinHostPort(req.Address.String(), port(c.target))
	}
	dialer := net.Dialer{Timeout: req.ConnectTimeout}
	tcp, err := dialer.DialContext(ctx, "tcp", peer)
	if err != nil {
		return nil, err
	}
	cn := &conn{address: req.Address, tcp: tcp.(*net.TCPConn), opened: time.Now()}
	stop := context.AfterFunc(ctx, func() { tcp.Close() })
	if cn.stream, err = c.negotiate(tcp); !stop() {
		err = ctx.Err()
	}
	if err != nil {
		cn.close()
		return nil, err
	}
	cn.limit.R = cn.stream
	cn.in = bufio.NewReader(&cn.limit)
	return cn, nil
}

func (c *Client) negotiate(stream net.Conn) (net.Conn, error) {
	if c.proxy != nil {
		var err error
		if stream, err = c.throughProxy(stream); err != nil {
			return nil, fmt.Errorf("proxy: %w", err)
		}
	}
	if c.target.Scheme != "https" {
		return stream, nil
	}
	settings, err := c.loadTLS(c.target.Hostname())
	if err != nil {
		return nil, err
	}
	secured := tls.Client(stream, settings)
	return secured, secured.Handshake()
}

func (c *Client) throughProxy(stream net.Conn) (net.Conn, error) {
	if isSOCKS(c.proxy) {
		dialer, err := proxy.FromURL(c.proxy, dialled{stream})
		if err != nil {
			return nil, err
		}
		return dialer.Dial("tcp", address(c.target))
	}
	if c.proxy.Scheme == "https" {
		secured := tls.Client(stream, &tls.Config{ServerName: c.proxy.Hostname(), MinVersion: tls.VersionTLS12})
		if err := secured.Handshake(); err != nil {
			return nil, err
		}
		stream = secured
	}
	if c.forwards() {
		return stream, nil
	}
	if _, err := fmt.Fprintf(stream, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n%s\r\n", address(c.target), proxyAuthorization(c.proxy)); err != nil {
		return nil, err
	}
	limit := &io.LimitedReader{R: stream, N: maxHeaderBytes}
	resp, err := http.ReadResponse(bufio.NewReader(limit), nil) //nolint:bodyclose // its body is the tunnel
	if err != nil {
		return nil, unreadable(err, limit)
	}
	if resp.StatusCode/100 != 2 {
		return nil, fmt.Errorf("CONNECT was answered with %d", resp.StatusCode)
	}
	return stream, nil
}

// dialled gives the SOCKS dialer a connection that is open already.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }

func proxyAuthorization(u *url.URL) string {
	if u.User == nil {
		return ""
	}
	return "Proxy-Authorization: " + BasicAuth(u.User) + "\r\n"
}

// BasicAuth is the Authorization value for a URL's user part.
func BasicAuth(user *url.Userinfo) string {
	password, _ := user.Password()
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password))
}
