package descriptors

import (
	"testing"
	"testing/synctest"

	"amqp-supervisor/test/expect"
)

func takeAll(s *Share) (count int) {
	for s.Take() {
		count++
	}
	return count
}

func TestBusyQueuesEvenOutAndLeaveRoom(t *testing.T) {
	b := New(30)
	first, second := b.NewShare(nil), b.NewShare(nil)
	expect.Equal(t, []int{takeAll(first), takeAll(second)}, []int{20, 7})
	for range 20 {
		for _, s := range []*Share{first, second} {
			s.Release()
			takeAll(s)
		}
	}
	expect.Equal(t, []int{first.held, second.held, b.free}, []int{12, 12, 6})
	expect.Equal(t, b.TakeIdle(), true) // or each request would need a new connection
}

func TestBusyQueuesLeaveOneForEachOther(t *testing.T) {
	b := New(36)
	var shares []*Share
	for range 12 {
		shares = append(shares, b.NewShare(nil))
	}
	for i, s := range shares {
		if takeAll(s) == 0 {
			t.Errorf("queue %d gets none", i)
		}
	}
}

func TestNoneIsKeptBackForAQueueThatIsGone(t *testing.T) {
	b := New(30)
	for i := range 10 {
		gone := b.NewShare(nil)
		inFlight := i%2 == 0 && gone.Take()
		gone.Close()
		if gone.Close(); inFlight {
			gone.Release()
		}
	}
	expect.Equal(t, []int{takeAll(b.NewShare(nil)), b.empty}, []int{20, 0})
}

func TestIdleConnectionsLeaveAnEighth(t *testing.T) {
	b, idle := New(24), 0
	for b.TakeIdle() {
		idle++
	}
	expect.Equal(t, idle, 21)
	expect.Equal(t, b.NewShare(nil).Take(), true)
}

func TestQueuesWithNoneTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(1)
		var served []string
		var busy, second *Share
		busy = b.NewShare(func() { served = append(served, "busy"); expect.Equal(t, busy.Take(), true) })
		paused := b.NewShare(func() { served = append(served, "paused") })
		second = b.NewShare(func() { served = append(served, "second"); expect.Equal(t, second.Take(), true) })
		expect.Equal(t, []bool{busy.Take(), paused.Take(), second.Take(), second.Take()}, []bool{true, false, false, false})

		busy.Release()
		synctest.Wait()
		expect.Equal(t, busy.Take(), false)
		second.Release()
		synctest.Wait()
		busy.Release()
		expect.Equal(t, served, []string{"paused", "second", "busy"})
		expect.Equal(t, b.free, 1)
	})
}
