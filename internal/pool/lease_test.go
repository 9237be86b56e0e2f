package pool_test

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

const maxDedicatedConnections = 32

var (
	errHeard  = &pool.OverrunError{Call: "a call", Heard: true}
	errSilent = &pool.OverrunError{Call: "a call"}
	errFatal  = &amqp.Error{Code: amqp.CommandInvalid, Server: true}
)

func TestLeasesSpreadOverTheSharedConnections(t *testing.T) {
	s := newScene(t)
	users := map[*pool.Conn][]*pool.Lease{}
	for range 6 {
		lease := s.pool.Lease(s.q)
		conn, _ := s.conn(lease)
		users[conn] = append(users[conn], lease)
	}
	expect.Equal(t, s.pool.Status(), pool.Status{Connections: 2})
	for _, conn := range slices.Collect(maps.Keys(users)) {
		expect.Equal(t, len(users[conn]), 3)
		users[conn][0].Release()
		if next, _ := s.conn(s.pool.Lease(s.q)); next != conn {
			t.Error("a new lease did not go to the least used connection")
		}
	}
}

func TestStatusFollowsAnOutage(t *testing.T) {
	s := newScene(t)
	lease := s.pool.Lease(s.q)
	conn, _ := s.conn(lease)
	s.proxy.Refuse(true)
	s.proxy.Cut()
	receive(s, "the connection's end", conn.Done())
	if _, release, err := lease.Conn(s.ctx); err == nil || release != nil {
		t.Errorf("got the error %v, and a release: %t", err, release != nil)
	}
	if status := s.pool.Status(); status.DownSince.IsZero() || status.DownReason == "" || status.Connections != 0 {
		t.Errorf("got %+v during the outage", status)
	}
	s.proxy.Refuse(false)
	s.conn(lease)
	expect.Equal(t, s.pool.Status(), pool.Status{Connections: 1, Reconnects: 1})
}

func TestLeaseBorrowsWhileItsConnectionIsRefused(t *testing.T) {
	s := newScene(t)
	open, _ := s.conn(s.pool.Lease("first"))
	s.proxy.Refuse(true)
	lease := s.pool.Lease("second")
	for range 2 {
		if _, _, err := lease.Conn(s.ctx); err == nil {
			t.Fatal("it borrowed before the third refusal")
		}
	}
	borrowed, release, err := lease.Conn(s.ctx)
	if err != nil || borrowed != open {
		t.Fatalf("it did not borrow at the third refusal: %v", err)
	}
	release()
	rig.Must(open.Channel())(t)

	ended, cancel := context.WithCancel(s.ctx)
	cancel()
	_, _, err = lease.Conn(ended)
	s.expectError(err, context.Canceled)

	s.proxy.Refuse(false)
	rig.Await(t, "the lease to stop borrowing", func() bool {
		conn, _ := s.conn(lease)
		return conn != open
	})
}

func TestOwnConnectionStaysOpenUntilLeftAndReleased(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*pool.Lease){
		"Rejoin":  (*pool.Lease).Rejoin,
		"Release": (*pool.Lease).Release,
		"Isolate": func(l *pool.Lease) { l.Isolate() },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.Declare(s.q, nil)
			s.Send(s.q, "draining")
			lease := s.pool.Lease(s.q)
			expect.Equal(t, lease.Isolate(), true)
			conn, releaseFirst := s.conn(lease)
			releaseFirst()
			_, releaseOlder := s.conn(lease)
			_, releaseNewer := s.conn(lease)
			ch := rig.Must(conn.Channel())(t)
			delivery := rig.Must(ch.Consume(s.q, "draining", 1))(t).Peek(rig.Patience)

			leave(lease)
			var releases sync.WaitGroup
			releases.Go(releaseNewer)
			releases.Go(releaseNewer)
			releases.Wait()
			rig.Must(ch.Inspect(s.q))(t) // a round trip, in which a wrong close would happen
			rig.Check(t, ch.Ack(delivery.DeliveryTag, false))
			ch.Close()
			expect.Equal(t, rig.Must(rig.Must(conn.Channel())(t).Inspect(s.q))(t).Ready, 0)

			releaseOlder()
			receive(s, "the connection's end", conn.Done())
		})
	}
}

func TestCapCountsEveryOwnConnectionThatExists(t *testing.T) {
	s := newScene(t)
	leases := make([]*pool.Lease, 2*maxDedicatedConnections)
	var isolating sync.WaitGroup
	for i := range leases {
		leases[i] = s.pool.Lease(s.q)
		isolating.Go(func() {
			if i%2 == 0 {
				leases[i].Isolate()
			} else {
				leases[i].Blame(errHeard)
			}
		})
	}
	isolating.Wait()
	leases = slices.DeleteFunc(leases, func(l *pool.Lease) bool { return !l.Isolated() })
	if len(leases) != maxDedicatedConnections {
		t.Fatalf("%d leases have their own connection", len(leases))
	}

	first, late := leases[0], s.pool.Lease("late")
	_, release := s.conn(first)
	expect.Equal(t, first.Isolate(), false)
	expect.Equal(t, first.Isolated(), true)
	first.Rejoin()
	s.conn(first)
	expect.Equal(t, late.Isolate(), false) // the first one's is still draining
	release()
	rig.Await(t, "room for another", late.Isolate)

	first.Blame(errHeard)
	expect.Equal(t, first.Isolated(), false)
	first.Blame(errFatal)
	expect.Equal(t, first.Isolated(), true)
}

func TestOwnConnectionIsNotRedialledOnceLeft(t *testing.T) {
	s := newScene(t)
	lease := s.pool.Lease(s.q)
	for range maxDedicatedConnections {
		lease.Isolate()
		s.conn(lease) // never released
	}
	lease.Rejoin()
	var redialled atomic.Bool
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.ConnectionStartOk && bytes.Contains(f.Payload, []byte("only for "+s.q)) {
			redialled.Store(true)
		}
		return true
	})
	s.proxy.Cut()
	for range maxDedicatedConnections {
		rig.Await(t, "room for another", s.pool.Lease("other").Isolate)
	}
	expect.Equal(t, redialled.Load(), false)
}

func TestTheWayBackDoublesWhileTheTroubleComesStraightBack(t *testing.T) {
	s := newScene(t)
	s.group.SetRejoinAfter(time.Hour)
	lease := s.pool.Lease(s.q)
	expect.Equal(t, lease.MayRejoin(time.Time{}), false)
	for _, hours := range []int{1, 2, 4, 8, 16, 32, 32} {
		lease.Isolate()
		lease.Isolate() // from one of its own to another, which is no relapse
		wellSince := time.Now().Add(-time.Duration(hours) * time.Hour)
		expect.Equal(t, lease.MayRejoin(wellSince.Add(time.Minute)), false)
		expect.Equal(t, lease.MayRejoin(wellSince), true)
		lease.Rejoin()
	}

	lease.Isolate()
	s.group.SetRejoinAfter(0) // so that the next time on the shared connection is long enough
	lease.Rejoin()
	s.group.SetRejoinAfter(time.Hour)
	lease.Isolate()
	expect.Equal(t, lease.RejoinAfter(), time.Hour)
}

func TestBlame(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		results  []error
		isolated bool
	}{
		"a refusal":                     {results: []error{&amqp.Error{Code: amqp.NotFound, Server: true, Recover: true}}},
		"a broker's shutdown":           {results: []error{&amqp.Error{Code: amqp.ConnectionForced, Server: true}}},
		"a lost connection":             {results: []error{amqp.ErrClosed, errors.New("EOF")}},
		"an overrun on a live link":     {results: []error{errHeard}, isolated: true},
		"an overrun on a silent link":   {results: []error{errSilent}},
		"two of those":                  {results: []error{errSilent, errSilent}, isolated: true},
		"two with a success between":    {results: []error{errSilent, nil, errSilent}},
		"an overrun when already alone": {results: []error{errHeard, errHeard}, isolated: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			lease := s.pool.Lease(s.q)
			for _, err := range c.results {
				expect.Equal(t, lease.Blame(err), false)
			}
			expect.Equal(t, lease.Isolated(), c.isolated)
		})
	}
}

func TestCallThatClosesTheConnectionIsGuiltyOnlyWhenAlone(t *testing.T) {
	s := newScene(t)
	lease := s.pool.Lease(s.q)
	for _, guilty := range []bool{false, true} {
		conn, release := s.conn(lease)
		ch := rig.Must(conn.Channel())(t)
		s.Declare(s.q, nil)
		rig.Must(ch.Consume(s.q, "twice", 1))(t)
		_, err := ch.Consume(s.q, "twice", 1)
		expect.Equal(t, pool.Code(err), amqp.NotAllowed)
		expect.Equal(t, lease.Blame(err), guilty)
		expect.Equal(t, lease.Isolated(), true)
		release()
	}
}
