package webhook

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/handler/fastcgi"
	"amqp-supervisor/internal/handler/httpconn"
	"amqp-supervisor/internal/handler/nethttp"
	"amqp-supervisor/internal/handler/transport"
)

var defaultPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// link is the way to a handler: where sockets lead, and what is spoken on them.
type link struct {
	endpoint     transport.Endpoint
	protocol     transport.Protocol
	protocolName string
	usesTLS      bool
	balancedName string // the host whose addresses the balancer chooses among, if any
	// others are the protocols that the handler might speak instead. It is nil behind a proxy, where they cannot be tried.
	others map[string]transport.Protocol
	// protocolConfirmed says that the handler has answered in the protocol, and has not been down since.
	protocolConfirmed atomic.Bool
}

func newLink(h *config.Handler) *link {
	target := h.URL.Reveal()
	settings := nethttp.Settings{Scheme: target.Scheme, Host: target.Host, HTTP2: h.Protocol == config.ProtocolHTTP2, Proxy: proxyFor(h)}
	if target.Scheme == "https" {
		settings.LoadTLS = func() (*tls.Config, error) { return h.TLS.Load(target.Hostname()) }
	}
	peer := cmp.Or(settings.Proxy, target)
	port := cmp.Or(peer.Port(), defaultPorts[peer.Scheme])
	l := &link{
		protocolName: h.Protocol,
		usesTLS:      settings.LoadTLS != nil,
		endpoint:     transport.Endpoint{Host: peer.Hostname(), Port: port, Socket: h.Socket},
	}
	if settings.Proxy != nil {
		l.protocol = nethttp.Protocol(settings)
		return l
	}
	if h.Socket == "" {
		l.balancedName = target.Hostname()
	}
	settings.HTTP2 = true
	l.others = map[string]transport.Protocol{
		config.ProtocolHTTP1: httpconn.Protocol(settings.LoadTLS),
		config.ProtocolHTTP2: nethttp.Protocol(settings),
	}
	if settings.LoadTLS == nil {
		l.others[config.ProtocolFastCGI] = fastcgi.Protocol(h.Script)
	}
	l.protocol = l.others[h.Protocol]
	delete(l.others, h.Protocol)
	return l
}

// proxyFor is nil for what an HTTP proxy cannot carry. As in every Go program, a variable that is no valid URL is ignored.
func proxyFor(h *config.Handler) *url.URL {
	target := h.URL.Reveal()
	if h.Socket != "" || h.Protocol != config.ProtocolHTTP1 && target.Scheme != "https" {
		return nil
	}
	proxy, _ := http.ProxyFromEnvironment(&http.Request{URL: target})
	return proxy
}

func (l *link) setProtocolConfirmed(confirmed bool) {
	if l.protocolConfirmed.Load() != confirmed { // a store at every request would be contended
		l.protocolConfirmed.Store(confirmed)
	}
}

var protocolTitles = map[string]string{config.ProtocolHTTP1: "HTTP/1.1", config.ProtocolHTTP2: "HTTP/2", config.ProtocolFastCGI: "FastCGI"}

// mismatch says what the handler speaks, if it turns a greeting in the configured protocol down and
// answers one in another. Otherwise it is empty.
func (l *link) mismatch(ctx context.Context, address netip.Addr, deadline time.Time) string {
	if l.others == nil || l.protocolConfirmed.Load() {
		return ""
	}
	// A handler with no free worker answers no greeting.
	if err := l.endpoint.Greet(ctx, l.protocol, address, deadline); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		l.setProtocolConfirmed(err == nil)
		return ""
	}
	return l.otherProtocol(ctx, address, deadline)
}

// otherProtocol is mismatch for a handler that has turned the configured protocol down.
func (l *link) otherProtocol(ctx context.Context, address netip.Addr, deadline time.Time) string {
	if l.protocolConfirmed.Load() {
		return ""
	}
	for _, name := range [...]string{config.ProtocolHTTP2, config.ProtocolFastCGI, config.ProtocolHTTP1} {
		if other, is := l.others[name]; is && l.endpoint.Greet(ctx, other, address, deadline) == nil {
			return fmt.Sprintf("handler speaks %s and not %s; set handler.protocol: %s", protocolTitles[name], protocolTitles[l.protocolName], name)
		}
	}
	return ""
}
