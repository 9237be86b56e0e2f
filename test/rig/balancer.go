package rig

import (
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
)

// Balancer is one address in front of brokers or proxies. New connections go to its targets in
// turn, past those that are down, and open ones stay where they are.
type Balancer struct {
	Addr    string
	targets atomic.Pointer[[]string]
	turn    atomic.Int64
}

// NewBalancer returns a balancer that closes with the test.
func NewBalancer(t testing.TB, targets ...string) *Balancer {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { listener.Close() })
	b := &Balancer{Addr: listener.Addr().String()}
	b.Target(targets...)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go b.serve(client)
		}
	}()
	return b
}

// URL logs in as guest.
func (b *Balancer) URL() string { return "amqp://guest:guest@" + b.Addr + "/" }

// Target sets where new connections go.
func (b *Balancer) Target(targets ...string) { b.targets.Store(&targets) }

// Dials counts the connections so far.
func (b *Balancer) Dials() int { return int(b.turn.Load()) }

func (b *Balancer) serve(client net.Conn) {
	defer client.Close()
	targets, turn := *b.targets.Load(), int(b.turn.Add(1))
	for i := range targets {
		target, err := net.Dial("tcp", targets[(turn+i)%len(targets)])
		if err != nil {
			continue
		}
		go func() {
			_, _ = io.Copy(target, client)
			target.Close()
		}()
		_, _ = io.Copy(client, target)
		return
	}
}

// CutNamed is Cut for the connections whose names contain part, and returns how many there were.
func (p *Proxy) CutNamed(part string) (count int) {
	p.eachLink(func(l *Link) {
		if strings.Contains(l.name, part) {
			l.client.Close()
			l.broker.Close()
			count++
		}
	})
	return count
}
