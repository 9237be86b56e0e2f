package rig

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// DNS is a name server on loopback. It knows only the names that it is told.
type DNS struct {
	socket net.PacketConn

	mu    sync.Mutex
	names map[string][]netip.Addr
}

// StartDNS returns a running server. The caller closes it.
func StartDNS() (*DNS, error) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	d := &DNS{socket: socket, names: map[string][]netip.Addr{}}
	go d.serve()
	return d, nil
}

// Close stops it.
func (d *DNS) Close() { d.socket.Close() }

// Set gives a name its addresses, in place of those that it had.
func (d *DNS) Set(name string, addresses ...string) {
	var ips []netip.Addr
	for _, address := range addresses {
		ips = append(ips, netip.MustParseAddr(address))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.names[name] = ips
}

// Resolver asks this server.
func (d *DNS) Resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", d.socket.LocalAddr().String())
	}}
}

// Build builds a supervisor that asks this server.
func (d *DNS) Build(t testing.TB) Binary {
	t.Helper()
	// The edit goes where context and net are imported already.
	const before = "// Resolve is"
	resolver := fmt.Sprintf(`func init() {
		net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("udp", %q)
		}}
	}
	`, d.socket.LocalAddr())
	overlay := Overlay(t, Edit{File: "internal/handler/balance/lookup.go", Old: before, New: resolver + before})
	return Must(Build(t.TempDir(), "-overlay", overlay))(t)
}

func (d *DNS) serve() {
	packet := make([]byte, 1500)
	for {
		size, client, err := d.socket.ReadFrom(packet)
		if err != nil {
			return
		}
		var m dnsmessage.Message
		if m.Unpack(packet[:size]) != nil || len(m.Questions) != 1 {
			continue
		}
		d.answer(&m)
		if reply, err := m.Pack(); err == nil {
			_, _ = d.socket.WriteTo(reply, client)
		}
	}
}

// answer turns a query into its reply.
func (d *DNS) answer(m *dnsmessage.Message) {
	question := m.Questions[0]
	d.mu.Lock()
	ips := d.names[strings.TrimSuffix(question.Name.String(), ".")]
	d.mu.Unlock()
	m.Response, m.Authoritative, m.Additionals = true, true, nil
	if len(ips) == 0 {
		m.RCode = dnsmessage.RCodeNameError
	}
	header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
	for _, ip := range ips {
		switch {
		case ip.Is4() && question.Type == dnsmessage.TypeA:
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: ip.As4()}})
		case ip.Is6() && question.Type == dnsmessage.TypeAAAA:
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: ip.As16()}})
		}
	}
}
