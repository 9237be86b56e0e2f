package quota

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

// The broker's closing of a live connection is the one fault that can make shares overlap, until the next count.
func TestLimitHoldsWhateverReplicasDo(t *testing.T) {
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			limit := []float64{20, 100}[random.IntN(2)]
			roundTrip := []time.Duration{2 * time.Millisecond, 100 * time.Millisecond, 700 * time.Millisecond}[random.IntN(3)]
			hasDrops := seed%4 == 0
			w := newWorld(t, seed, limit, roundTrip)
			began := time.Now()
			replicas := []*replica{w.start(), w.start(), w.start(), w.start()}
			for range 30 {
				i := random.IntN(len(replicas))
				long := time.Duration(random.Int64N(int64(6 * time.Second)))
				switch random.IntN(6) {
				case 0:
					replicas[i].stop()
					replicas[i] = w.start()
				case 1:
					replicas[i].freeze(long)
				case 2:
					replicas[i].silence(long)
				case 3:
					replicas[i].slowTo(0.01 + random.Float64()/4)
				case 4:
					replicas[i].slowTo(100)
				case 5:
					if hasDrops {
						replicas[i].drop()
					}
				}
				for range random.IntN(100) {
					time.Sleep(37 * time.Millisecond)
					if sum := w.sumOfShares(); sum > 1.000001 && !hasDrops {
						t.Fatalf("seed %d: the shares add up to %.3f of the limit after %s", seed, sum, time.Since(began))
					}
				}
			}
			if _, highest := w.used(began); highest > 1.05 || highest < 0.2 {
				t.Errorf("seed %d: the busiest 10 s used %.3f of the limit", seed, highest)
			}
		})
	}
}

func TestBacklogUsesTheLimit(t *testing.T) {
	for name, c := range map[string]struct {
		least  float64
		happen func(w *world, first, second *replica)
	}{
		"nothing happens":    {0.98, func(*world, *replica, *replica) {}},
		"one comes":          {0.93, func(w *world, _, _ *replica) { w.start() }},
		"one dies":           {0.97, func(_ *world, first, _ *replica) { first.stop() }},
		"a connection drops": {0.93, func(_ *world, first, _ *replica) { first.drop() }},
		"one is slow":        {0.9, func(_ *world, first, _ *replica) { first.slowTo(0.2) }},
		"one only probes":    {0.9, func(_ *world, first, _ *replica) { first.slowTo(0.003) }},
		"both are slow": {0.9, func(_ *world, first, second *replica) {
			first.slowTo(0.3)
			second.slowTo(0.9)
		}},
		"a rollout": {0.9, func(w *world, first, second *replica) {
			for _, old := range []*replica{first, second} {
				w.start()
				time.Sleep(3 * time.Second)
				old.stop()
			}
		}},
		// Half of the limit is out of reach until the broker drops the frozen one, which takes up to 3 s.
		"one freezes": {0.83, func(_ *world, first, _ *replica) { first.freeze(15 * time.Second) }},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(5) {
				synctest.Test(t, func(t *testing.T) {
					w := newWorld(t, seed, 50, 4*time.Millisecond)
					first := w.start()
					time.Sleep(w.upTo(10 * time.Second))
					second := w.start()
					time.Sleep(10 * time.Second)
					began := time.Now()
					time.Sleep(10*time.Second + w.upTo(time.Second))
					c.happen(w, first, second)
					time.Sleep(30 * time.Second)
					if lowest, highest := w.used(began); lowest < c.least || highest > 1.02 {
						t.Errorf("seed %d: 10 s used from %.3f to %.3f of the limit", seed, lowest, highest)
					}
				})
			}
		})
	}
}

func TestBacklogUsesTheLimitFromItsStart(t *testing.T) {
	for seed := range uint64(30) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, seed, 50, 4*time.Millisecond)
			// They are new, have lately had a message, or have long been idle.
			backlogAt := time.Now().Add(w.upTo(6 * time.Second))
			for range 1 + seed%3 {
				r := w.start()
				r.locked(func() { r.idleUntil = backlogAt })
			}
			time.Sleep(time.Until(backlogAt) + 15*time.Second)
			if lowest, _ := w.used(backlogAt); lowest < 0.9 {
				t.Errorf("seed %d: 10 s used only %.3f of the limit", seed, lowest)
			}
		})
	}
}

func TestIdleReplicaLeavesTheRoster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 0, 10, time.Millisecond)
		r := w.start()
		r.slowTo(0.001) // a request every 100 s
		time.Sleep(20 * time.Second)
		if seats, _ := r.Count(); seats != 0 {
			t.Fatalf("it still has %d seats", seats)
		}
		time.Sleep(290 * time.Second)
		w.locked(func() {
			if len(w.requests) != 4 {
				t.Errorf("%d requests were made, want 4", len(w.requests))
			}
		})
	})
}
