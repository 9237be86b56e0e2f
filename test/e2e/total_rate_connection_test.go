package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/test/rig"
)

func TestTotalRateLimitGivesItsOwnConnectionUpOnceAllIsWell(t *testing.T) {
	s := newScene(t)
	roster := s.q + ".rate-shares"
	isOwn := func(connection string) bool { return strings.Contains(connection, "only for "+s.q) }
	isShared := func(connection string) bool { return !isOwn(connection) }
	hasOwn := func() bool { return slices.ContainsFunc(s.proxy.Connections(), isOwn) }
	s.declareSource(nil)
	s.Send(s.q, rig.Numbers(3000)...)
	began := time.Now()
	d := s.start(queue(sharedKey))
	s.awaitShare(d, 1)

	s.proxy.Filter(func(f *rig.Frame) bool { return !f.IsProbe() || f.Queue() != roster })
	rig.Await(t, "a connection of its own", hasOwn)
	s.proxy.Filter(nil)
	rig.Await(t, "a seat on it", func() bool { return slices.ContainsFunc(s.proxy.Consumers(roster), isOwn) })
	rig.Await(t, "a seat on the shared connection", func() bool { return slices.ContainsFunc(s.proxy.Consumers(roster), isShared) })
	rig.Await(t, "its own connection to end", func() bool { return !hasOwn() })

	s.awaitShare(d, 1)
	s.awaitMoreRequests(10)
	s.requireWithinTotalRate(began)
}
