package transport

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"amqp-supervisor/internal/limits"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

// scripted is a connection whose exchanges the test decides.
type scripted struct {
	Conn
	exchange func() error
}

func (scripted) Reserve(time.Duration) bool { return true }

func (s scripted) Exchange(context.Context, *Request) (Response, bool, error) {
	err := s.exchange()
	return Response{}, err == nil, err
}

type scene struct {
	*Pool
	t        *testing.T
	sockets  []net.Conn
	exchange func() error
}

var here, elsewhere = netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("127.0.0.2")

func newScene(t *testing.T, multiplexes bool, budget *limits.Budget) *scene {
	listener := rig.Listen(t, rig.Loopback(rig.FreePort())) // its backlog takes the connections
	t.Cleanup(func() { listener.Close() })
	host, port, _ := net.SplitHostPort(listener.Addr().String())
	s := &scene{t: t, exchange: func() error { return nil }}
	s.Pool = NewPool(Endpoint{Host: host, Port: port}, Protocol{Multiplexes: multiplexes, Open: func(_ context.Context, socket net.Conn) (Conn, error) {
		s.sockets = append(s.sockets, socket)
		return scripted{exchange: func() error { return s.exchange() }}, nil
	}}, time.Hour, budget)
	t.Cleanup(s.Close)
	return s
}

func (s *scene) do() error {
	_, err := s.Do(s.t.Context(), &Request{Address: here, Deadline: time.Now().Add(rig.Patience)})
	return err
}

// during makes a request, and runs nested while it is in flight.
func (s *scene) during(nested func() error) error {
	s.exchange = func() error {
		s.exchange = func() error { return nil }
		return nested()
	}
	return s.do()
}

// open has a mark for each socket so far: o if it is open, x if not.
func (s *scene) open() (marks string) {
	for _, socket := range s.sockets {
		marks += map[bool]string{true: "o", false: "x"}[socket.SetDeadline(time.Time{}) == nil]
	}
	return marks
}

func TestWhenAConnectionIsGivenUp(t *testing.T) {
	for _, multiplexes := range []bool{false, true} {
		for name, end := range map[string]func(*scene){
			"old":       func(s *scene) { s.kept[0].opened = time.Now().Add(-2 * s.maxAge) },
			"idle":      func(s *scene) { s.kept[0].lastUsed = time.Now().Add(-idleTimeout); s.sweep() },
			"elsewhere": func(s *scene) { s.KeepOnly([]netip.Addr{elsewhere}) },
			"failed":    func(s *scene) { _ = s.during(func() error { return ErrUnreadable }) },
		} {
			// It has room for one idle connection, so a leak would show.
			s := newScene(t, multiplexes, limits.NewBudget(1))
			expect.Equal(t, errors.Join(s.do(), s.do()), nil)
			s.KeepOnly([]netip.Addr{here})
			s.sweep()
			expect.Equal(t, name+s.open(), name+"o")
			end(s)
			expect.Equal(t, s.do(), nil)
			expect.Equal(t, name+s.open(), name+"xo")
			s.Close()
			expect.Equal(t, s.open(), "xx")
			expect.Equal(t, []bool{s.budget.TakeIdle(), s.budget.TakeIdle()}, []bool{true, false})
		}
	}
}

func TestIdleConnectionsKeepToTheBudget(t *testing.T) {
	s := newScene(t, false, limits.NewBudget(1))
	expect.Equal(t, s.during(s.do), nil)
	expect.Equal(t, s.open(), "xo")
}

func TestASharedConnectionOutlastsItsRequests(t *testing.T) {
	for _, retire := range []func(*scene){(*scene).Close, func(s *scene) { _ = s.during(func() error { return ErrUnreadable }) }} {
		s := newScene(t, true, nil)
		_ = s.during(func() error {
			expect.Equal(t, s.do(), nil)
			retire(s)
			expect.Equal(t, s.open(), "o")
			return nil
		})
		expect.Equal(t, s.open(), "x")
	}
}

func TestOnlyAPromptCloseOfAKeptConnectionIsStale(t *testing.T) {
	s := newScene(t, false, nil)
	hangUp := func() error { return ErrHungUp }
	expect.Equal(t, s.during(hangUp), ErrHungUp)
	expect.Equal(t, s.do(), nil)
	expect.Equal(t, s.during(hangUp), ErrStale)
	expect.Equal(t, s.do(), nil)
	expect.Equal(t, s.during(func() error { time.Sleep(staleWithin); return ErrHungUp }), ErrHungUp)
}

func TestWhatAKeptConnectionHasNotSentGoesOnANewOne(t *testing.T) {
	s := newScene(t, false, nil)
	expect.Equal(t, s.do(), nil)
	expect.Equal(t, s.during(func() error { return &NotSentError{ErrHungUp} }), nil)
	expect.Equal(t, s.open(), "xo")
}
