package pool_test

import (
	"log/slog"
	"net"
	"testing"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/test/rig"
)

func TestANameIsNotStuckOnABadAddress(t *testing.T) {
	s := newScene(t)
	_, port, _ := net.SplitHostPort(s.proxy.Addr)
	// Both take connections. One never speaks, and the other hangs up.
	silent := rig.Must(net.Listen("tcp", "127.0.0.2:"+port))(t)
	defer silent.Close()
	rude := rig.Must(net.Listen("tcp", "127.0.0.3:"+port))(t)
	defer rude.Close()
	go func() {
		for conn, err := rude.Accept(); err == nil; conn, err = rude.Accept() {
			conn.Close()
		}
	}()
	dns.Set("broker.test", "127.0.0.2", "127.0.0.3", "127.0.0.1")

	url := rig.Must(config.ParseURL("amqp://guest:guest@broker.test:" + port))(t)
	group := pool.NewGroup(config.Broker{URLs: []config.URL{url}, TagPrefix: "test"}, slog.New(slog.DiscardHandler))
	defer group.Close()
	p := group.Open("/")
	for range 8 {
		rig.Must(p.Dial(s.ctx, "job"))(t).Close()
	}
}
