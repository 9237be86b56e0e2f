package balance

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/test/expect"
)

// resolverThatAnswers is Go's own resolver, before a name server that gives one answer to any question.
func resolverThatAnswers(code dnsmessage.RCode, withAddress bool) *net.Resolver {
	serve := func(conn net.Conn) {
		defer conn.Close()
		const lengthPrefix = 2
		query := make([]byte, 1500)
		size, err := conn.Read(query)
		var m dnsmessage.Message
		if err != nil || m.Unpack(query[lengthPrefix:size]) != nil {
			return
		}
		m.Response, m.Authoritative, m.RCode = true, true, code
		if q := m.Questions[0]; withAddress && q.Type == dnsmessage.TypeA {
			m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: ips['a'].As4()}}}
		}
		reply, _ := m.Pack()
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	}
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go serve(server)
		return client, nil
	}}
}

func TestOldAddressesServeOnlyWhileTheResolverFails(t *testing.T) {
	system := net.DefaultResolver
	defer func() { net.DefaultResolver = system }()
	var connectionsKeptTo []netip.Addr
	b := New("pods.test.", Resolve, func(found []netip.Addr) { connectionsKeptTo = found })
	b.Close() // so that no lookup runs in the background
	sendsAfter := func(code dnsmessage.RCode, withAddress bool) (sent bool) {
		net.DefaultResolver = resolverThatAnswers(code, withAddress)
		_ = b.lookUp(t.Context(), time.Minute) // what counts is where the next request goes
		_, err := b.Send(t.Context(), []*delivery.Message{{}}, func(Route) (delivery.Result, bool) {
			sent = true
			return accepted, true
		})
		expect.Equal(t, err == nil, sent)
		expect.Equal(t, len(connectionsKeptTo) > 0, sent)
		return sent
	}
	for _, noAddress := range []dnsmessage.RCode{dnsmessage.RCodeNameError, dnsmessage.RCodeSuccess} {
		expect.Equal(t, sendsAfter(dnsmessage.RCodeSuccess, true), true)
		expect.Equal(t, sendsAfter(dnsmessage.RCodeServerFailure, false), true)
		expect.Equal(t, sendsAfter(dnsmessage.RCodeRefused, false), true)
		expect.Equal(t, sendsAfter(noAddress, false), false)
		expect.Equal(t, sendsAfter(dnsmessage.RCodeServerFailure, false), false)
	}
}

func TestTheFirstRequestAfterAQuietSpellWaitsForASlowAnswer(t *testing.T) {
	play(t, "a", func(s *scene) {
		s.run(1, 0)
		s.locked(func() { s.pods, s.lookupIn = "b", 700*time.Millisecond })
		time.Sleep(time.Hour)
		expect.Equal(s.T, s.run(1, 0), "b")
	})
}
