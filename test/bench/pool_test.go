//go:build long && linux

package bench

import (
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"
)

// pool is a handler with a fixed number of workers, who sleep.
type pool struct {
	shape
	busy    chan struct{} // its senders wait first in, first out
	closing <-chan struct{}

	mu     sync.Mutex
	dice   *rand.Rand
	visits []visit
}

func newPool(b *testing.B, s shape) service {
	p := &pool{shape: s, busy: make(chan struct{}, s.workers), closing: b.Context().Done(), dice: rand.New(rand.NewPCG(1, 1))}
	server := httptest.NewServer(postsOnly(p))
	b.Cleanup(server.Close)
	return service{server.URL, func() []visit {
		p.mu.Lock()
		defer p.mu.Unlock()
		return slices.Clone(p.visits)
	}}
}

func (p *pool) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	v := visit{body: body, arrived: time.Now()}
	switch {
	case p.flaky && p.oneInTen():
		v.fate = unlucky
		w.WriteHeader(http.StatusServiceUnavailable)
	case !p.takeWorker():
		v.fate = refused
		w.WriteHeader(http.StatusTooManyRequests)
	default:
		defer func() { <-p.busy }()
		v.began = time.Now()
		time.Sleep(p.nextJob())
		if r.Context().Err() != nil {
			v.fate = abandoned
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	v.ended = time.Now()
	p.visits = append(p.visits, v)
}

// takeWorker does not notice a client that leaves, as most servers do not.
func (p *pool) takeWorker() bool {
	if p.refuses {
		select {
		case p.busy <- struct{}{}:
			return true
		default:
			return false
		}
	}
	select {
	case p.busy <- struct{}{}:
		return true
	case <-p.closing:
		return false
	}
}

func (p *pool) nextJob() time.Duration {
	if p.slow > 0 && p.oneInTen() {
		return p.slow
	}
	return p.work
}

func (p *pool) oneInTen() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dice.IntN(10) == 0
}
