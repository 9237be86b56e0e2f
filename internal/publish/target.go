package publish

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/publish/delay"
)

// target is one entry of publish.
type target struct {
	service  *Service
	name     string
	link     *link
	line     *delay.Line
	memory   *memlimit.Share
	counts   *counts
	settings atomic.Pointer[settings]

	lastFailure atomic.Pointer[spell]
	failureLogs rate.Sometimes
	lastAlive   aliveProof

	mu       sync.Mutex
	stopped  chan struct{} // closed under mu, so that no request is taken afterwards
	requests sync.WaitGroup
	inFlight atomic.Int64 // of requests
	held     atomic.Int64 // messages; see reservation
}

// settings are what a reload can change in a running target.
type settings struct {
	config.PublishTarget
	tokenHash [sha256.Size]byte
}

// destination is where a target's messages go. It has an exchange or a queue.
type destination struct{ vhost, exchange, queue string }

func destinationOf(t *config.PublishTarget) destination {
	return destination{t.VHost, t.Exchange, t.Queue}
}

// newTarget carries on the counts of predecessor, which may be nil.
func (s *Service) newTarget(settings *config.PublishTarget, predecessor *target) *target {
	connections := s.Connections.Open(settings.VHost)
	t := &target{
		service: s, name: settings.Name, memory: s.Memory.NewShare(), counts: new(counts), stopped: make(chan struct{}),
		link:        newLink(settings.Name, destinationOf(settings), connections, s),
		failureLogs: rate.Sometimes{Interval: 10 * time.Second},
	}
	if predecessor != nil {
		t.counts = predecessor.counts
	}
	return t
}

// run keeps the link up until the target has stopped and answered its last request.
func (t *target) run() {
	defer t.link.connections.Release()
	defer t.memory.Close()
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-t.stopped
		t.requests.Wait()
		cancel()
	}()
	t.link.run(ctx)
}

func (t *target) configure(entry *config.PublishTarget) {
	t.settings.Store(&settings{*entry, sha256.Sum256([]byte(entry.Token.Reveal()))})
}

// allows compares hashes, so that the time taken gives away nothing of the token.
func (s *settings) allows(token string) bool {
	given := sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(given[:], s.tokenHash[:]) == 1
}

func (t *target) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !isClosed(t.stopped) {
		close(t.stopped)
	}
}

// enter takes a request, unless the target has stopped. The caller then calls leave.
func (t *target) enter() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if isClosed(t.stopped) {
		return false
	}
	t.requests.Add(1)
	t.inFlight.Add(1)
	return true
}

func (t *target) leave() {
	t.inFlight.Add(-1)
	t.requests.Done()
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// spell is a run of requests that have failed through no fault of theirs.
type spell struct {
	since, until time.Time
	reason       string
}

// noteFailure takes a failure that trying the link would not show, such as a full queue.
func (t *target) noteFailure(f *failure) *failure {
	now := time.Now()
	next := &spell{since: now, until: now.Add(t.service.Health().StallAfter), reason: f.reason}
	if last := t.lastFailure.Load(); last != nil && now.Before(last.until) {
		next.since = last.since
	}
	t.lastFailure.Store(next)
	t.failureLogs.Do(func() { go t.link.log.Warn("a publish has failed", "status", f.status, "reason", f.reason) })
	return f
}

func (t *target) report() health.TargetReport {
	way := t.link.way.Load()
	to := t.link.to
	report := health.TargetReport{
		Name: t.name, State: way.state, Reason: way.reason, Since: way.since.UTC(), Status: health.Degraded, Tried: way.isTried,
		Exchange: to.exchange, Queue: to.queue, VHost: to.vhost, InFlight: int(t.inFlight.Load()), Counts: t.counts.read(),
	}
	if failing := t.lastFailure.Load(); way.state == health.Publishing && failing != nil && time.Now().Before(failing.until) {
		report.State = health.Blocked
		report.Reason = "requests have failed just now: " + failing.reason
		report.Since = failing.since.UTC()
	}
	if report.State == health.Publishing {
		report.Status = health.OK
	}
	t.addDelayed(&report)
	return report
}
