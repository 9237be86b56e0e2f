package queue

import (
	"testing"
	"time"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/fake"
)

var hourLongJob = fake.Slowly(time.Hour, fake.Status(200))

func TestWhatStartsSlowly(t *testing.T) {
	const noLimit = "arguments: {x-delivery-limit: 2147483647}"
	beginWith := func(returns int64) func(*fixture) {
		return func(f *fixture) { f.noteFirstReturns(new(returned(returns))) }
	}
	lose := func(times int, loss interruption) func(*fixture) {
		return func(f *fixture) {
			for range times {
				f.noteInterruption(loss)
			}
		}
	}
	for name, c := range map[string]struct {
		keys   string
		before func(*fixture)
		want   int
	}{
		"a new first message":          {"", func(f *fixture) { f.noteFirstReturns(&fresh) }, 32},
		"a returned one":               {"", beginWith(1), 1},
		"one that is slow to come":     {"", func(f *fixture) { f.noteFirstReturns(nil) }, 1},
		"no delivery limit":            {noLimit, beginWith(1), 32},
		"a loss after progress":        {"", lose(1, interruption{}), 32},
		"a loss with nothing settled":  {"", lose(1, interruption{nothingSettled: true}), 1},
		"the same with no limit":       {noLimit, lose(1, interruption{nothingSettled: true}), 32},
		"and with messages missing":    {noLimit, lose(1, interruption{nothingSettled: true, shortfall: true}), 1},
		"ordered, and all had arrived": {"order_by: queue", lose(5, interruption{nothingSettled: true}), 32},
		"ordered, some missing once":   {"order_by: queue", lose(1, interruption{shortfall: true}), 32},
		"ordered, some missing twice":  {"order_by: queue", lose(2, interruption{shortfall: true}), 1},
		"ordered, far from the limit":  {"order_by: queue", beginWith(5), 32},
		"ordered, at the limit":        {"order_by: queue", beginWith(18), 1},
	} {
		withFixture(t, c.keys, fake.Always(fake.Status(200)), func(f *fixture) {
			if c.before(f); f.prefetch() != c.want {
				f.t.Errorf("%s: a prefetch of %d, want %d", name, f.prefetch(), c.want)
			}
		})
	}
}

func TestSlowStartGrowsAsMessagesAreSettled(t *testing.T) {
	withFixture(t, "", fake.Always(fake.Status(200)), func(f *fixture) {
		f.noteInterruption(interruption{nothingSettled: true})
		var prefetches []int
		for _, count := range []int{1, 3, 1, 15, 1} {
			f.deliver(redelivered, make([]string, count)...)
			prefetches = append(prefetches, f.prefetch())
		}
		expect.Equal(f.t, prefetches, []int{4, 4, 16, 16, 32})
	})
}

func TestNewMessageEndsASlowStart(t *testing.T) {
	withFixture(t, "order_by: queue", fake.Always(fake.Status(200)), func(f *fixture) {
		f.noteFirstReturns(new(returned(18)))
		f.deliver(redelivered, "a", "b")
		expect.Equal(f.t, f.prefetch(), 1)
		f.deliver(fresh, "c")
		expect.Equal(f.t, f.prefetch(), 32)
	})
}

func TestSlowStartGrowsLaterAfterEachShortfall(t *testing.T) {
	for losses, delay := range map[int]time.Duration{1: time.Second, 3: 16 * time.Second} {
		withFixture(t, "", hourLongJob, func(f *fixture) {
			for range losses {
				f.noteInterruption(interruption{nothingSettled: true, shortfall: true})
			}
			f.deliver(redelivered, "m")
			f.after(delay - 1)
			expect.Equal(f.t, f.prefetch(), 1)
			f.after(1)
			expect.Equal(f.t, f.prefetch(), 4)
		})
	}
}

func TestSlowStartStaysWhileNoCopyCanBeMade(t *testing.T) {
	withFixture(t, "", fake.Always(fake.RefusedConnection), func(f *fixture) {
		f.failPublishing(pool.ErrAlarm)
		f.noteFirstReturns(new(returned(12)))
		f.deliver(returned(12), "m")
		f.after(20 * time.Second)
		expect.Equal(f.t, f.prefetch(), 1)
	})
}

func TestSlowStartGrowsOnASubscriptionThatReplacesItsFirst(t *testing.T) {
	withFixture(t, "", hourLongJob, func(f *fixture) {
		f.noteInterruption(interruption{nothingSettled: true})
		f.engine.SetPaused(true)
		f.deliver(redelivered, "m")
		f.unsubscribe()
		f.subscribe()
		f.engine.SetPaused(false)
		f.deliver(redelivered, "m")
		f.after(firstGrowthDelay)
		expect.Equal(f.t, f.prefetch(), 4)
	})
}

func TestOneKeysDelayEndsTheSlowStartOfAnOrderedQueue(t *testing.T) {
	withFixture(t, "order_by: routing_key, retry: {delays: [10m]}", fake.Always(fake.Status(500)), func(f *fixture) {
		f.noteInterruption(interruption{shortfall: true})
		f.noteInterruption(interruption{shortfall: true})
		f.deliver(redelivered, "m")
		f.after(5 * time.Second)
		expect.Equal(f.t, f.prefetch(), 32)
	})
}

func TestADeliveryAfterAReleaseLeavesTheSlowStartAlone(t *testing.T) {
	withFixture(t, "", hourLongJob, func(f *fixture) {
		f.noteInterruption(interruption{nothingSettled: true})
		f.sub.release()
		f.deliver(fresh, "late")
		expect.Equal(f.t, f.prefetch(), 1)
	})
}
