package delay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/clock"
	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/observe/fate"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/management"
	"amqp-supervisor/internal/rabbit/topology"
)

// A target that may not have a due queue asks again after this long, or when a message needs one. Each
// refusal is an error in the broker's log, and most such targets never delay a message.
const unusedRetry = 10 * time.Minute

// errUnused means that there is no due queue, and so nothing to release.
var errUnused = errors.New("there is no due queue")

// errUnseen is errUnused for a user who may not ask. What waits is then not known.
var errUnseen = fmt.Errorf("%w that this user may ask about", errUnused)

// Parts are a line's surroundings.
type Parts struct {
	Due    *config.Queue
	Pool   *pool.Pool
	Memory *memlimit.Budget
	Log    *slog.Logger
	Fates  *fate.Tracker
	// These are asked each time, since a reload may change them.
	Enabled func() bool // the target takes delayed messages; those that wait are released in any case
	Health  func() config.Health
	Reading func() *management.Reading // nil where the API gives none
	// IsSettingUp reports whether the process may be about to declare an exchange, or to bind a queue.
	IsSettingUp func() bool
}

// Line is one target's delayed messages. It is safe for concurrent use.
type Line struct {
	Parts
	plan     topology.Plan
	sender   *pool.Sender
	needed   chan struct{} // a message waits for a session
	logLimit *rate.Limiter

	hasBeenOpen bool // only Run's goroutine uses it

	released, late, settled atomic.Uint64

	mu      sync.Mutex
	session *session      // nil between two
	failure error         // why there is none
	changed chan struct{} // closed when those two change
	facts   health.ReleaserFacts
	inHand  map[*move]health.Condition
	counts  *counts // nil until they are taken
	risks   risks
	ahead   *sideQueues // those of the cluster that the process is about to move to
	// deadRefused is the last time that the dead queue did not take a letter.
	deadRefused health.Condition
}

// New returns a line, which does nothing until Run.
func New(parts Parts) *Line {
	l := &Line{
		Parts: parts, plan: topology.ForDelays(parts.Due), sender: parts.Pool.Publisher().NewSender(),
		needed: make(chan struct{}, 1), changed: make(chan struct{}),
		logLimit: rate.NewLimiter(rate.Every(10*time.Second), 5), inHand: map[*move]health.Condition{},
	}
	l.facts.Connecting = health.Condition{Since: time.Now(), Reason: "delayed messages are not released yet"}
	return l
}

// Run releases messages until ctx ends. The first start and every recovery run the same code.
// Prepare goes on working afterwards, for as long as the last connection is open.
func (l *Line) Run(ctx context.Context) {
	lease := l.Pool.Lease(l.Due.Name)
	defer lease.Release()
	memory := l.Memory.NewShare()
	defer memory.Close()
	gaps := pool.NewBackOff(50*time.Millisecond, time.Second)
	for ctx.Err() == nil {
		began := time.Now()
		err := l.runSession(ctx, lease, memory)
		lease.Blame(err)
		if ctx.Err() != nil {
			return
		}
		if time.Since(began) > time.Minute {
			gaps.Reset()
		}
		l.noteEnded(err)
		clock.Sleep(ctx, gaps.NextBackOff())
		if errors.Is(err, errUnused) {
			l.awaitNeed(ctx)
		} else if pool.IsRefusal(err) {
			clock.Sleep(ctx, l.Health().ProbeInterval)
		}
	}
}

// awaitNeed returns when a due queue is worth another try.
func (l *Line) awaitNeed(ctx context.Context) {
	wasEnabled := l.Enabled()
	retry := time.After(unusedRetry)
	for l.Enabled() == wasEnabled {
		l.beat()
		select {
		case <-time.After(l.Health().ProbeInterval):
		case <-retry:
			return
		case <-l.needed:
			return
		case <-ctx.Done():
			return
		}
	}
}

// awaitSession returns the open session, or waits for the outcome of one try to open it.
func (l *Line) awaitSession(ctx context.Context) (*session, error) {
	l.mu.Lock()
	open := l.session
	changed := l.changed
	l.mu.Unlock()
	if open != nil {
		return open, nil
	}
	select {
	case l.needed <- struct{}{}:
	default:
	}
	select {
	case <-changed:
	case <-ctx.Done():
		return nil, fmt.Errorf("the queue %q is not set up yet", l.Due.Name)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.session, l.failure
}

func (l *Line) noteOpened(s *session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setSession(s, nil)
	l.facts = health.ReleaserFacts{Beat: time.Now(), Starved: l.facts.Starved}
}

func (l *Line) noteEnded(err error) {
	now := time.Now()
	reason := "delayed messages are not released: " + pool.Describe(err)
	l.mu.Lock()
	was := l.facts
	l.setSession(nil, err)
	l.facts = health.ReleaserFacts{Beat: now, Starved: was.Starved}
	lastCounts := l.counts
	l.counts = nil
	switch {
	case errors.Is(err, errMoving):
		l.facts.Moving = was.Moving.Continue(now, reason)
		l.counts = lastCounts
	case errors.Is(err, errUnseen):
	case errors.Is(err, errUnused):
		l.counts = new(counts)
	case errors.Is(err, errStarved):
		// Starved says so already, and has to last until a message is settled.
	case pool.IsRefusal(err):
		l.facts.Refused = was.Refused.Continue(now, reason)
	default:
		l.facts.Connecting = was.Connecting.Continue(now, reason)
	}
	l.mu.Unlock()
	isNews := reason != was.Refused.Reason && reason != was.Connecting.Reason && reason != was.Moving.Reason
	if isNews && !errors.Is(err, errUnused) && l.logLimit.Allow() {
		l.Log.Warn("delayed messages are not released", "error", pool.Describe(err))
	}
}

// setSession wakes those that wait for one. The caller holds l.mu.
func (l *Line) setSession(s *session, failure error) {
	l.session = s
	l.failure = failure
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *Line) beat() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.facts.Beat = time.Now()
}

// Report never waits for the broker.
func (l *Line) Report() health.DelayReport {
	report := health.DelayReport{Queue: l.Due.ID(), Released: l.released.Load(), Late: l.late.Load()}
	cfg := l.Health()
	l.mu.Lock()
	defer l.mu.Unlock()
	if c := l.counts; c != nil {
		report.Due = new(c.due)
		report.Waiting = new(c.waiting + c.due + len(l.inHand))
		report.Dead = new(c.dead)
	}
	report.Risks = l.risks.all(time.Now())
	facts := l.facts
	// Such a letter is tried again after longestRetryDelay, which renews this for as long as it is true.
	if time.Since(l.deadRefused.Since) < longestRetryDelay+lateAfter {
		facts.DeadRefused = l.deadRefused
	}
	for _, c := range l.inHand {
		if !facts.Blocked.Active() || c.Since.Before(facts.Blocked.Since) {
			facts.Blocked = c
		}
	}
	report.Verdict = health.JudgeReleaser(time.Now(), cfg, facts)
	return report
}
