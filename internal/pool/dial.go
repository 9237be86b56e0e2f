package pool

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/handler/balance"
	"amqp-supervisor/internal/handler/transport/nonblock"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/pool/frame"
)

const (
	dialTimeout = 5 * time.Second
	// If a node has not answered after this long, the next one is dialled in parallel.
	dialStagger = 400 * time.Millisecond
)

// dialAny connects to whichever node answers first, trying them in turn from urls[first].
func dialAny(ctx context.Context, cfg *config.Broker, name string, first int, skip map[string]bool) (*Conn, error) {
	return race(ctx, len(cfg.URLs), first, func(ctx context.Context, node int) (*Conn, error) {
		conn, err := dialNode(ctx, cfg, name, node, skip)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", cfg.URLs[node], err)
		}
		return conn, nil
	})
}

// race starts count dials in turn, from the one with the number first, and returns the first connection.
func race(ctx context.Context, count, first int, dial func(context.Context, int) (*Conn, error)) (*Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	won := make(chan *Conn)
	lost := make(chan error, count)
	offer := func(number int) {
		conn, err := dial(ctx, number)
		if err != nil {
			lost <- err
			return
		}
		select {
		case won <- conn:
		case <-ctx.Done():
			conn.Close()
		}
	}
	var failures []string
	for started := 0; len(failures) < count; {
		var stagger <-chan time.Time
		if started < count {
			go offer((first + started) % count)
			started++
			stagger = time.After(dialStagger)
		}
		select {
		case conn := <-won:
			return conn, nil
		case err := <-lost:
			failures = append(failures, Describe(err))
		case <-stagger:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, errors.New(strings.Join(slices.Compact(failures), "; "))
}

// dialNode connects to whichever address of a URL's host answers first. It starts at any of them,
// so that one whose connections open and then fail is not chosen for ever.
func dialNode(ctx context.Context, cfg *config.Broker, name string, node int, skip map[string]bool) (*Conn, error) {
	address := cfg.URLs[node].Reveal()
	address.RawQuery = ""
	address.Fragment = ""
	uri, err := amqp.ParseURI(address.String())
	if err != nil {
		return nil, errors.New("not an AMQP URL") // the library's error repeats the password
	}
	hosts, err := balance.Instances(ctx, uri.Host)
	if err != nil {
		return nil, err
	}
	return race(ctx, len(hosts), rand.IntN(len(hosts)), func(ctx context.Context, i int) (*Conn, error) {
		address := net.JoinHostPort(hosts[i], strconv.Itoa(uri.Port))
		if skip[address] {
			return nil, errors.New("tried already")
		}
		return dial(ctx, cfg, name, node, uri, address)
	})
}

func dial(ctx context.Context, cfg *config.Broker, name string, node int, uri amqp.URI, address string) (*Conn, error) {
	login, err := credentials(cfg, node)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", address)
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
	conn.host = uri.Host
	conn.port = uri.Port
	conn.address = address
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
	sock := &socket{Conn: nonblock.Wrap(tcp)}
	sock.maxSilence.Store(int64(max(dialTimeout, cfg.Heartbeat*3/2)))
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
	inboxes := &inboxes{byTag: map[string]*memlimit.Inbox{}}
	frames := frame.NewReader(stream)
	frames.Divert(inboxes.divert)
	writes := &gatherer{to: wire{Writer: stream, Closer: tcp}}
	client, err := amqp.Open(wire{frames, writes, tcp}, amqp.Config{
		SASL: []amqp.Authentication{login}, Vhost: uri.Vhost, Heartbeat: cfg.Heartbeat, Locale: "en_US",
		FrameSize:  amqp.FrameSizeUnlimited, // whatever the broker allows
		Properties: amqp.Table{"product": "amqp-supervisor", "platform": "Go", "connection_name": name},
	})
	if err != nil {
		return nil, sock.explainGreeting(err, uri.Scheme == "amqps")
	}
	sock.maxSilence.Store(int64(client.Config.Heartbeat * 3 / 2))
	conn := newConn(client, sock)
	conn.inboxes = inboxes
	conn.writes = writes
	frames.SetFrameMax(conn.frameMax())
	return conn, nil
}
