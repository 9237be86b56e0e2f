package quota

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"amqp-supervisor/internal/engine/share"
	"amqp-supervisor/test/rig"
)

// world is a model broker, and replicas with an endless backlog, in virtual time.
type world struct {
	limit     float64
	roundTrip time.Duration // the longest
	ctx       context.Context
	running   sync.WaitGroup

	mu       sync.Mutex // also guards each replica
	random   *rand.Rand
	replicas []*replica
	requests []time.Time
}

// replica is both the Pacer and the Roster of one process.
type replica struct {
	*world
	stop   context.CancelFunc
	wanted chan struct{}
	woken  chan struct{}

	bucket      share.Bucket
	gap         time.Duration // that its handler needs between requests
	seats       int
	isDropped   bool      // by the broker
	idleUntil   time.Time // it has no message after its first
	frozenUntil time.Time
	silentUntil time.Time // its link carries nothing
}

func newWorld(t *testing.T, seed uint64, limit float64, roundTrip time.Duration) *world {
	ctx, cancel := context.WithCancel(t.Context())
	w := &world{limit: limit, roundTrip: roundTrip, ctx: ctx, random: rand.New(rand.NewPCG(seed, 0))}
	t.Cleanup(func() {
		cancel()
		w.running.Wait()
	})
	return w
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) upTo(longest time.Duration) (d time.Duration) {
	w.locked(func() { d = time.Duration(w.random.Int64N(int64(longest))) })
	return d
}

func (w *world) start() *replica {
	ctx, stop := context.WithCancel(w.ctx)
	r := &replica{world: w, stop: stop, wanted: make(chan struct{}, 1), woken: make(chan struct{}, 1)}
	w.locked(func() { w.replicas = append(w.replicas, r) })
	w.running.Go(func() { r.send(ctx) })
	w.running.Go(func() {
		for ctx.Err() == nil {
			m := member{limit: w.limit, roster: r, pacer: r}
			_ = m.run(ctx) // it connects again, whatever the error
			w.locked(func() {
				r.seats = 0
				r.isDropped = false
			})
		}
	})
	return r
}

// used gives the lowest and the highest part of the limit that any 10 s since a time have used.
func (w *world) used(since time.Time) (lowest, highest float64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fewest, most := rig.WindowCounts(slices.Clone(w.requests), since, time.Now(), 10*time.Second)
	return float64(fewest) / (10 * w.limit), float64(most) / (10 * w.limit)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (r *replica) send(ctx context.Context) {
	for ctx.Err() == nil {
		r.await(&r.frozenUntil)
		var allowed bool
		var retryAt time.Time
		var gap time.Duration
		r.locked(func() {
			now := time.Now()
			gap = max(r.gap, time.Until(r.idleUntil))
			if allowed, retryAt = r.bucket.Allows(now); allowed {
				r.bucket.Take(now)
				r.requests = append(r.requests, now)
			}
			if r.bucket.Rate(now) == 0 {
				signal(r.wanted)
			}
		})
		woken := r.woken
		wait := time.Hour
		switch {
		case allowed:
			woken = nil
			wait = gap
		case !retryAt.IsZero():
			wait = time.Until(retryAt) + r.upTo(5*time.Millisecond) // timers fire late
		}
		select {
		case <-time.After(wait):
		case <-woken:
		case <-ctx.Done():
		}
	}
}

func (r *replica) await(until *time.Time) {
	var wait time.Duration
	r.locked(func() { wait = time.Until(*until) })
	time.Sleep(wait)
}

// slowTo has its handler take no more than a part of the limit.
func (r *replica) slowTo(part float64) {
	r.locked(func() { r.gap = time.Duration(float64(time.Second) / (part * r.limit)) })
}

// silence has the link carry nothing. The broker drops it after two or three heartbeats.
func (r *replica) silence(long time.Duration) {
	r.locked(func() { r.silentUntil = time.Now().Add(long) })
	if dropAfter := 2*time.Second + r.upTo(time.Second); dropAfter < long {
		time.AfterFunc(dropAfter, r.drop)
	}
}

func (r *replica) freeze(long time.Duration) {
	r.locked(func() { r.frozenUntil = time.Now().Add(long) })
	r.silence(long)
}

// drop closes its connection at the broker. It finds out with its next call.
func (r *replica) drop() {
	r.locked(func() {
		r.seats = 0
		r.isDropped = true
	})
}

func (r *replica) call(atBroker func()) (err error) {
	time.Sleep(r.upTo(r.roundTrip / 2))
	r.await(&r.silentUntil)
	r.locked(func() {
		if r.isDropped {
			err = errors.New("the connection is closed")
		} else {
			atBroker()
		}
	})
	time.Sleep(r.upTo(r.roundTrip / 2))
	r.await(&r.silentUntil)
	return err
}

func (r *replica) TakeSeat() error  { return r.call(func() { r.seats++ }) }
func (r *replica) LeaveSeat() error { return r.call(func() { r.seats-- }) }

func (r *replica) Count() (all int, err error) {
	err = r.call(func() {
		for _, other := range r.replicas {
			all += other.seats
		}
	})
	return all, err
}

func (r *replica) GrantShare(grant share.Grant) {
	r.locked(func() { r.bucket.Renew(grant, time.Now()) })
	signal(r.woken)
}

func (r *replica) ShareUsage() (usage share.Usage) {
	r.locked(func() { usage = r.bucket.Usage(time.Now()) })
	return usage
}

func (r *replica) ShareWanted() <-chan struct{} { return r.wanted }

// sumOfShares is the part of the limit that the replicas hold grants for just now.
func (w *world) sumOfShares() (sum float64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range w.replicas {
		sum += r.bucket.Rate(time.Now()) / w.limit
	}
	return sum
}
