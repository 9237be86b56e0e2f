package httpconn

import (
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"amqp-supervisor/test/expect"
)

func TestAnOldConnectionTakesNoRequest(t *testing.T) {
	var last atomic.Int32
	c := open(t, serve(t, func(p peer) {
		last.Store(p.number)
		for more := true; more; {
			more = p.answer(ok)
		}
	}), nil, nil)
	mustGet200(t, c, 10)
	c.idle[0].opened = time.Now().Add(-c.maxAge)
	mustGet200(t, c, 10)
	expect.Equal(t, last.Load(), 2)

	c.maxAge = time.Nanosecond
	mustGet200(t, c, 10)
	expect.Equal(t, len(c.idle), 0)
}

func TestConnectionsBelongToTheirAddress(t *testing.T) {
	here, elsewhere := netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("127.0.0.2")
	closed := make(chan bool, 1)
	target := serve(t, func(p peer) { closed <- p.answer(ok) && !p.answer(ok) })
	c := open(t, target, nil, nil)
	req := request(c, 10)
	req.Address = here
	if _, err := c.Do(t.Context(), req); err != nil {
		t.Fatal(err)
	}
	expect.Equal(t, c.takeIdle(t.Context(), elsewhere), nil)

	c.KeepOnly([]netip.Addr{here, elsewhere})
	expect.Equal(t, len(c.idle), 1)
	c.KeepOnly([]netip.Addr{elsewhere})
	expect.Equal(t, len(c.idle) == 0 && <-closed, true)
}
