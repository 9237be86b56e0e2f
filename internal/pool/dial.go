package pool

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/frame"
)

const (
	dialTimeout = 5 * time.Second
	// If a node has not answered after this long, the next one is dialled in parallel.
	dialStagger = 400 * time.Millisecond
)

// dialAny connects to whichever node answers first, trying them in turn from urls[first].
func dialAny(ctx context.Context, cfg *config.Broker, name string, first int) (*Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	won, lost := make(chan *Conn), make(chan error, len(cfg.URLs))
	var failures []string
	for started := 0; len(failures) < len(cfg.URLs); {
		var stagger <-chan time.Time
		if started < len(cfg.URLs) {
			go offerDial(ctx, cfg, name, (first+started)%len(cfg.URLs), won, lost)
			started++
			stagger = time.After(dialStagger)
		}
		select {
		case conn := <-won:
			return conn, nil
		case err := <-lost:
			failures = append(failures, err.Error())
		case <-stagger:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, errors.New(strings.Join(failures, "; "))
}

func offerDial(ctx context.Context, cfg *config.Broker, name string, node int, won chan<- *Conn, lost chan<- error) {
	conn, err := dial(ctx, cfg, name, node)
	if err != nil {
		lost <- fmt.Errorf("%s: %s", cfg.URLs[node], Describe(err))
		return
	}
	select {
	case won <- conn:
	case <-ctx.Done():
		conn.Close()
	}
}

func dial(ctx context.Context, cfg *config.Broker, name string, node int) (*Conn, error) {
	address := cfg.URLs[node].Reveal()
	address.RawQuery, address.Fragment = "", ""
	uri, err := amqp.ParseURI(address.String())
	if err != nil {
		return nil, errors.New("not an AMQP URL") // the library's error repeats the password
	}
	login, err := credentials(cfg, node)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(uri.Host, fmt.Sprint(uri.Port)))
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { tcp.Close() })
	conn, err := handshake(tcp, cfg, uri, login, name)
	if !stop() {
		err = fmt.Errorf("no handshake within %s", dialTimeout)
	}
	if err != nil {
		tcp.Close()
		return nil, err
	}
	conn.node = node
	if plain, byPassword := login.(*amqp.PlainAuth); byPassword {
		conn.password = config.Secret(plain.Password)
	}
	go conn.watch()
	return conn, nil
}

func credentials(cfg *config.Broker, node int) (amqp.Authentication, error) {
	if cfg.Auth == config.AuthExternal {
		return &amqp.ExternalAuth{}, nil
	}
	username, password, err := cfg.Login(cfg.URLs[node])
	return &amqp.PlainAuth{Username: username, Password: password.Reveal()}, err
}

// wire is all that the client library sees of a connection. It hides the deadline methods:
// socket sets the deadlines, and the library would wake a goroutine for every frame to do so.
type wire struct {
	io.Reader
	io.Writer
	io.Closer
}

func handshake(tcp net.Conn, cfg *config.Broker, uri amqp.URI, login amqp.Authentication, name string) (*Conn, error) {
	sock := &socket{Conn: tcp}
	sock.silence.Store(int64(max(dialTimeout, cfg.Heartbeat*3/2)))
	var stream io.ReadWriter = sock
	if uri.Scheme == "amqps" {
		settings, err := cfg.TLS.Load(uri.Host)
		if err != nil {
			return nil, err
		}
		secured := tls.Client(sock, settings)
		if err := secured.Handshake(); err != nil {
			return nil, sock.explainGreeting(err, true)
		}
		stream = secured
	}
	screen := frame.NewScreen(stream)
	client, err := amqp.Open(wire{screen, stream, tcp}, amqp.Config{
		SASL: []amqp.Authentication{login}, Vhost: uri.Vhost, Heartbeat: cfg.Heartbeat, Locale: "en_US",
		FrameSize:  amqp.FrameSizeUnlimited, // whatever the broker allows
		Properties: amqp.Table{"product": "amqp-supervisor", "platform": "Go", "connection_name": name},
	})
	if err != nil {
		return nil, sock.explainGreeting(err, uri.Scheme == "amqps")
	}
	sock.silence.Store(int64(client.Config.Heartbeat * 3 / 2))
	conn := newConn(client, sock)
	screen.SetFrameMax(conn.frameMax())
	return conn, nil
}
