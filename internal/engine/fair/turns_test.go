package fair

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/test/expect"
)

// bench has tickets that are their own messages.
type bench struct {
	*Turns[*held]
	now      time.Time
	requests uint64
}

type held struct {
	*Ticket[*held]
	request uint64
}

func newBench() *bench { return &bench{Turns: New[*held](), now: time.Unix(1e9, 0)} }

func (b *bench) add(key string, priority uint8) *held {
	m := new(held)
	m.Ticket = b.Join(key, m, priority, false)
	b.Enqueue(m.Ticket)
	return m
}

func (b *bench) start() *held {
	b.Tick(b.now)
	m := b.First()
	if m != nil {
		b.requests++
		m.request = b.requests
		b.Dequeue(m.Ticket)
		b.Start(m.Ticket, m.request, b.now)
	}
	return m
}

func (b *bench) end(m *held, verdict Verdict) {
	b.now = b.now.Add(10 * time.Millisecond)
	b.End(m.Ticket, m.request, Result{Verdict: verdict, Took: 10 * time.Millisecond}, b.now)
	b.Leave(m.Ticket)
}

func TestKeysTakeTurnsAndPrioritiesGoFirstWithinOne(t *testing.T) {
	b := newBench()
	first, second, urgent, other := b.add("a", 0), b.add("a", 0), b.add("a", 9), b.add("b", 0)
	expect.Equal(t, slices.Equal([]*held{b.start(), b.start(), b.start(), b.start()}, []*held{urgent, other, first, second}), true)
}

func TestAnyNumberOfKeysTakesBoundedMemory(t *testing.T) {
	b := newBench()
	for i := range 100 * idleKeys {
		b.add(fmt.Sprint(i), 0)
		b.end(b.start(), Verdict(i%5))
	}
	expect.Equal(t, []int{len(b.keys), b.idle.Len(), b.due.Len(), b.resting.Len()}, []int{idleKeys, idleKeys, 0, 0})
}

func TestNewKeysDoNotStarveAnOldOne(t *testing.T) {
	b := newBench()
	for range 100 {
		b.add("old", 0)
	}
	served := 0
	for i := range 1000 {
		b.add(fmt.Sprint(i), 0)
		m := b.start()
		if m.Key() == "old" {
			served++
		}
		b.end(m, Accepted)
	}
	expect.Equal(t, served > 10, true)
}

func TestALongKeyIsShortenedAndStaysApart(t *testing.T) {
	long := strings.Repeat("é", 5000)
	expect.Equal(t, len(KeyName(long+"a")) <= longestName, true)
	expect.Equal(t, KeyName(long+"a") == KeyName(long+"b"), false)
}

func TestCountsAndLimitsHoldUnderRandomUse(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		b := newBench()
		b.SetLimits(Limits{Concurrency: 2, RateLimit: 50}, b.now)
		var running []*held
		waiting := 0
		for step := 0; step < 1000 || waiting+len(running) > 0; step++ {
			if step < 1000 && random.IntN(2) == 0 {
				b.add(fmt.Sprint(random.IntN(6)), uint8(random.IntN(2)))
				waiting++
			}
			if m := b.start(); m != nil {
				running = append(running, m)
				waiting--
				expect.Equal(t, m.key.inFlight <= 2, true)
			} else if len(running) == 0 && waiting > 0 {
				next := b.Tick(b.now)
				expect.Equal(t, next.After(b.now), true) // or the messages would wait for ever
				b.now = next
			}
			if len(running) > 0 && random.IntN(2) == 0 {
				i := random.IntN(len(running))
				b.end(running[i], Verdict(random.IntN(5)))
				running = slices.Delete(running, i, i+1)
			}
			expect.Equal(t, b.Movable(), waiting)
		}
		expect.Equal(t, []int{b.Held(), b.due.Len(), b.resting.Len()}, []int{0, 0, 0})
	}
}
