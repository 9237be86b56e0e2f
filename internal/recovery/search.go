package recovery

import (
	"slices"
	"time"

	"amqp-supervisor/internal/rabbit/management"
)

// The gap between two searches doubles from reconcile_interval, this many times.
const searchDoublings = 5

// search paces the asking for wait queues that someone else has made. Each that is missing costs an
// error in the broker's log, so only the first search is certain.
type search struct {
	othersMayRetry bool // another process may have consumed the queue since the last search
	isNewSession   bool
	last           time.Time
	repeats        int
	reading        *management.Reading // the last one that was gone through
}

// begin is for a new session: others may have had the queue meanwhile, and the last session's round may be lost.
func (s *search) begin() {
	s.othersMayRetry = true
	s.isNewSession = true
	s.reading = nil
}

// noteConsumers takes a probe's count.
func (l *loop) noteConsumers(s *session, count int) {
	if count > 1 || count > 0 && s.sub == nil || l.watch.Standby() {
		l.search.othersMayRetry = true
	}
}

// waitQueuesToSeek names those that may exist unknown to this process, as far as it is time to ask.
func (l *loop) waitQueuesToSeek() (names []string) {
	api := l.supervisor.Management
	if l.search.isNewSession {
		l.search.isNewSession = false
		api.NoteBrokerIsUp()
	}
	if reading := api.Status(l.vhost).Latest; reading != nil {
		return l.listedWaitQueues(reading)
	}
	if api.IsFirstReadingDue(l.vhost) {
		return nil
	}
	again := l.isSearchDue()
	for _, wait := range l.applied.plan.Waits {
		if _, met := l.found.Sides[wait.Name]; !met || again {
			names = append(names, wait.Name)
		}
	}
	if names != nil {
		l.search.last, l.search.othersMayRetry = time.Now(), false
	}
	return names
}

func (l *loop) isSearchDue() bool {
	s := &l.search
	if s.last.IsZero() || !s.othersMayRetry && !l.blind || time.Since(s.last) < l.health().ReconcileInterval<<s.repeats {
		return false
	}
	if !l.supervisor.searches.Allow() {
		return false
	}
	s.repeats = min(s.repeats+1, searchDoublings)
	return true
}

func (l *loop) listedWaitQueues(reading *management.Reading) (names []string) {
	if reading == l.search.reading {
		return nil
	}
	l.search.reading, l.search.last = reading, time.Now()
	for _, wait := range slices.Concat(l.applied.plan.Waits, l.applied.plan.HighWaits) {
		if _, listed := reading.Queues[wait.Name]; listed && l.found.Sides[wait.Name].Arguments == nil {
			names = append(names, wait.Name)
		}
	}
	return names
}
