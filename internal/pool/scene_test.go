package pool_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/test/rig"
)

var (
	broker *rig.Broker
	dns    *rig.DNS
)

func TestMain(m *testing.M) {
	var err error
	if dns, err = rig.StartDNS(); err == nil {
		net.DefaultResolver = dns.Resolver()
		broker, err = rig.StartBroker(rig.BrokerOptions{Management: true})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer dns.Close()
	defer broker.Close()
	m.Run()
}

// scene is one test's pool, which reaches the broker through a proxy and has two shared connections.
type scene struct {
	*testing.T
	*rig.Client
	ctx   context.Context // ends after rig.Patience
	q     string          // a queue name that no other test has
	proxy *rig.Proxy
	group *pool.Group
	pool  *pool.Pool
}

var scenes atomic.Int64

func newScene(t *testing.T) *scene {
	t.Helper()
	return newSceneAs(t, "guest")
}

// newSceneAs logs the pool in as a user whose password is guest.
func newSceneAs(t *testing.T, user string) *scene {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	t.Cleanup(cancel)
	proxy := rig.NewProxy(t, broker.Addr)
	group := pool.NewGroup(config.Broker{
		URLs: []config.URL{rig.Must(config.ParseURL(proxy.URL()))(t)}, Username: user,
		// No heartbeat falls within a test, so a link is silent unless the test uses it.
		Heartbeat: time.Minute, MaxConnections: 2, TagPrefix: "test",
	}, slog.New(slog.DiscardHandler))
	t.Cleanup(group.Close)
	return &scene{T: t, Client: rig.NewClient(t, broker.URL()), ctx: ctx, q: fmt.Sprintf("q%d", scenes.Add(1)), proxy: proxy, group: group, pool: group.Open("/")}
}

// conn waits through failed dials for a lease's connection.
func (s *scene) conn(lease *pool.Lease) (*pool.Conn, func()) {
	s.Helper()
	for {
		conn, release, err := lease.Conn(s.ctx)
		if err == nil {
			return conn, release
		}
		rig.Check(s, s.ctx.Err())
	}
}

func (s *scene) channel() *pool.Channel {
	s.Helper()
	conn, _ := s.conn(s.pool.Lease(s.q))
	return rig.Must(conn.Channel())(s)
}

// drop loses every frame of a method, and closes the returned channel at the first.
func (s *scene) drop(method rig.Method) <-chan struct{} {
	dropped := make(chan struct{})
	var seen atomic.Bool
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == method && !seen.Swap(true) {
			close(dropped)
		}
		return f.Method() != method
	})
	return dropped
}

func (s *scene) expectError(got, want error) {
	s.Helper()
	if !errors.Is(got, want) {
		s.Errorf("got the error %v, want %v", got, want)
	}
}

// receive gives the zero value for a closed channel.
func receive[T any](s *scene, what string, from <-chan T) (value T) {
	s.Helper()
	select {
	case value = <-from:
	case <-s.ctx.Done():
		s.Fatalf("gave up waiting for %s", what)
	}
	return value
}

func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}
