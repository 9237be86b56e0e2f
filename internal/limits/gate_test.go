package limits

import (
	"sync/atomic"
	"testing"
	"testing/synctest"

	"amqp-supervisor/test/expect"
)

const mib = 1 << 20

// withMemory has 10 MiB in its buffer, and 15 MiB for requests.
func withMemory(descriptors int) *Budget {
	b := NewBudget(descriptors)
	b.Collect = func() {}
	b.SetMemory(25 * mib)
	return b
}

// newGate is for a queue that asks only when the test does.
func newGate(b *Budget) *Gate { return NewGate(b, func() {}) }

func acquire(t *testing.T, g *Gate, memory int) *Permit {
	t.Helper()
	permit, shortage := g.TryAcquire(memory)
	if shortage != None {
		t.Fatalf("no permit for %d bytes: shortage %d", memory, shortage)
	}
	return &permit
}

func acquireAll(g *Gate, memory int) (permits []Permit) {
	for {
		permit, shortage := g.TryAcquire(memory)
		if shortage != None {
			return permits
		}
		permits = append(permits, permit)
	}
}

func shortageOf(g *Gate, memory int) Shortage {
	_, shortage := g.TryAcquire(memory)
	return shortage
}

func TestBusyQueuesEvenOutAndLeaveDescriptors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(30)
		gates := []*Gate{newGate(b), newGate(b)}
		held := [][]Permit{acquireAll(gates[0], 0), acquireAll(gates[1], 0)}
		expect.Equal(t, []int{len(held[0]), len(held[1])}, []int{20, 7})
		for range 20 {
			for i, g := range gates {
				held[i][0].Release()
				synctest.Wait()
				held[i] = append(held[i][1:], acquireAll(g, 0)...)
			}
		}
		expect.Equal(t, []int{len(held[0]), len(held[1]), b.descriptors.free}, []int{12, 12, 6})
		expect.Equal(t, b.TakeIdle(), true) // or each request would need a new connection
	})
}

func TestBusyQueuesLeaveADescriptorForEachOther(t *testing.T) {
	b := NewBudget(36)
	var gates []*Gate
	for range 12 {
		gates = append(gates, newGate(b))
	}
	for i, g := range gates {
		if len(acquireAll(g, 0)) == 0 {
			t.Errorf("queue %d gets none", i)
		}
	}
}

func TestNoDescriptorIsReservedForAQueueThatIsGone(t *testing.T) {
	b := NewBudget(30)
	for range 5 {
		newGate(b).Close()
		busy := newGate(b)
		inFlight := acquire(t, busy, 0)
		busy.Close()
		busy.Close()
		inFlight.Release()
	}
	expect.Equal(t, []int{len(acquireAll(newGate(b), 0)), b.descriptors.emptyGates}, []int{20, 0})
}

func TestIdleConnectionsLeaveAnEighth(t *testing.T) {
	b := NewBudget(24)
	idle := 0
	for b.TakeIdle() {
		idle++
	}
	expect.Equal(t, idle, 21)
	acquire(t, newGate(b), 0)
}

func TestQueuesWithNoDescriptorTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(1)
		var served []string
		var inFlight *Permit
		queue := func(name string, stillWants bool) (g *Gate) {
			return NewGate(b, func() {
				served = append(served, name)
				if stillWants {
					inFlight = acquire(t, g, 0)
				}
			})
		}
		busy, paused, second := queue("busy", true), queue("paused", false), queue("second", true)
		inFlight = acquire(t, busy, 0)
		for _, g := range []*Gate{paused, second, second} {
			expect.Equal(t, shortageOf(g, 0), Descriptors)
		}

		inFlight.Release()
		synctest.Wait()
		expect.Equal(t, shortageOf(busy, 0), Descriptors)
		inFlight.Release()
		synctest.Wait()
		inFlight.Release()
		expect.Equal(t, served, []string{"paused", "second", "busy"})
		expect.Equal(t, b.descriptors.free, 1)
	})
}

func TestBusyQueueIsWokenByWhateverFreesADescriptor(t *testing.T) {
	for name, hold := range map[string]func(*Budget) (free func()){
		"a request": func(b *Budget) func() {
			g := newGate(b)
			defer g.Close()
			return acquire(t, g, 0).Release
		},
		"a queue":            func(b *Budget) func() { return newGate(b).Close },
		"a parked body":      func(b *Budget) func() { b.TakeFile(); return b.ReleaseFile },
		"an idle connection": func(b *Budget) func() { b.TakeIdle(); return b.ReleaseIdle },
	} {
		synctest.Test(t, func(t *testing.T) {
			b := NewBudget(31)
			frees := []func(){hold(b), hold(b)}
			woken := false
			acquireAll(NewGate(b, func() { woken = true }), 0)
			for _, free := range frees {
				free()
				synctest.Wait()
			}
			if !woken {
				t.Errorf("the end of %s wakes nobody", name)
			}
		})
	}
}

func TestHangingHandlerLeavesMemoryForAnotherQueue(t *testing.T) {
	for _, c := range []struct{ hanging, other int }{{32 << 10, 4 * mib}, {mib, 5 * mib}, {15 * mib, 6 * mib}} {
		b := withMemory(Unlimited)
		acquireAll(newGate(b), c.hanging)
		acquire(t, newGate(b), c.other)
	}
}

func TestSmallerRequestsPassALargeOneWithoutDelayingIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := withMemory(Unlimited)
		hanging := acquire(t, newGate(b), 4*mib)
		turn := make(chan *Permit)
		var large *Gate
		large = NewGate(b, func() { turn <- acquire(t, large, 15*mib) })
		expect.Equal(t, shortageOf(large, 15*mib), Memory)

		later := newGate(b)
		expect.Equal(t, shortageOf(later, 7*mib), Memory) // it fits beside the hanging one, but would be in the way
		later.Close()
		expect.Equal(t, len(acquireAll(newGate(b), mib)), 6)

		hanging.Release()
		<-turn
	})
}

func TestQueueThatIsGoneHoldsNoOtherUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := withMemory(Unlimited)
		acquire(t, newGate(b), 4*mib)
		gone := newGate(b)
		woken := make(chan bool)
		expect.Equal(t, shortageOf(gone, 15*mib), Memory)
		expect.Equal(t, shortageOf(NewGate(b, func() { woken <- true }), 7*mib), Memory)
		gone.Close()
		<-woken
	})
}

func TestRequestThatGrowsWhileItWaitsKeepsItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := withMemory(Unlimited)
		first := acquire(t, newGate(b), 15*mib)
		turn := make(chan *Permit)
		var growing *Gate
		growing = NewGate(b, func() { turn <- acquire(t, growing, 12*mib) })
		expect.Equal(t, shortageOf(growing, 9*mib), Memory)
		expect.Equal(t, shortageOf(newGate(b), 9*mib), Memory)
		first.Release()
		<-turn
		expect.Equal(t, b.MemoryInUse(), 12*mib)
	})
}

func TestOnlyLargeRequestsWaitForACollection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := withMemory(Unlimited)
		collect := make(chan struct{})
		b.Collect = func() { <-collect }
		send := func(size int) {
			permit := acquire(t, newGate(b), size)
			permit.Use(size)
			permit.Release()
		}
		var sent atomic.Int32
		go func() {
			for range 5 {
				send(4 * mib)
				sent.Add(1)
			}
		}()
		synctest.Wait()
		expect.Equal(t, sent.Load(), 2) // their garbage is more than a quarter of the memory
		send(8 << 10)
		close(collect)
		synctest.Wait()
		expect.Equal(t, sent.Load(), 5)
		expect.Equal(t, b.isCollectionDue(), false)
	})
}

func TestRequestThatLeavesRoomForAWaitingOnePassesItBesideAFullBuffer(t *testing.T) {
	b := withMemory(Unlimited)
	b.Charge(b.BufferSize())
	acquire(t, newGate(b), 9*mib) // it hangs
	expect.Equal(t, shortageOf(newGate(b), 11*mib), Memory)
	acquire(t, newGate(b), 3*mib)
	expect.Equal(t, shortageOf(newGate(b), 2*mib), Memory) // it is free, but the waiting one would not fit beside both
}

// Where bodies cannot be parked, only this keeps the broker from sending more.
func TestSmallRequestsWaitOnceGarbageHasFilledTheMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := withMemory(Unlimited)
		collect := make(chan struct{})
		b.Collect = func() { <-collect }
		b.Charge(2 * b.Memory())
		b.Discard(2 * b.Memory())
		var sent atomic.Bool
		permit := acquire(t, newGate(b), 0)
		go func() {
			permit.Use(0)
			sent.Store(true)
		}()
		synctest.Wait()
		expect.Equal(t, sent.Load(), false)
		close(collect)
		synctest.Wait()
		expect.Equal(t, sent.Load(), true)
	})
}
