package delay

import (
	"errors"
	"time"

	"amqp-supervisor/internal/clock"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
)

const (
	// A look takes a call for each queue, so a shorter health.probe_interval does not apply.
	shortestLookGap = 500 * time.Millisecond
	// The search for queues that other replicas have made slows down to once in this long.
	longestSearchGap = 10 * time.Minute
)

var (
	errConsumerLost = errors.New("the broker has lost the consumer")
	errRejoining    = errors.New("the releaser is going back to a shared connection")
	errStarved      = errors.New("delayed messages are ready, and the broker delivers none")
)

// counts are the broker's, of messages that are ready.
type counts struct{ waiting, due, dead int }

// watcher is the state of a session's loop.
type watcher struct {
	*session
	began       time.Time
	lastSettled uint64
	isFirstLook bool
	canAsk      bool
	nextSearch  time.Time
	searchGap   time.Duration
	hasCompany  bool // since the last search, another replica may have made a queue
}

func (s *session) newWatcher() *watcher {
	return &watcher{session: s, began: time.Now(), lastSettled: s.settled.Load(), canAsk: canAsk(s.conn, s.plan.Waits[0].Name), isFirstLook: true}
}

// run follows a first look with more, and returns when the session has to end.
func (w *watcher) run(lease *pool.Lease) error {
	w.isFirstLook = false
	for clock.Sleep(w.ending, max(w.Health().ProbeInterval, shortestLookGap)) {
		if err := w.look(); err != nil {
			return err
		}
		if lease.MayRejoin(w.began) {
			lease.Rejoin()
			return errRejoining
		}
	}
	return nil
}

// look counts the queues, and fails if the consumer is of no more use.
func (w *watcher) look() error {
	due, err := inspect(w.conn, w.Due.Name)
	if err != nil {
		return err
	}
	w.hasCompany = w.hasCompany || due.Consumers > 1
	depths, err := w.sides.count(w.sought())
	if err != nil {
		return err
	}
	taken := &counts{waiting: depths.Waiting, due: due.Ready, dead: depths.Dead}
	reading := w.Reading()
	if reading != nil {
		// These have ended a wait and are not in the due queue yet. AMQP counts them in neither.
		for _, wait := range w.plan.Waits {
			taken.waiting += reading.Returning[wait.Name]
		}
	}
	w.assess(reading)
	starved := w.noteLook(taken)
	if w.isMoving() {
		return errMoving
	}
	return w.checkConsumer(due, starved)
}

// noteLook publishes the counts, and says since when the releaser has had nothing while messages are ready.
func (w *watcher) noteLook(taken *counts) (starved health.Condition) {
	settled := w.settled.Load()
	isStarved := taken.due > 0 && settled == w.lastSettled && w.acker.Unacked() == 0
	w.lastSettled = settled
	w.mu.Lock()
	defer w.mu.Unlock()
	if isStarved {
		starved = w.facts.Starved.Continue(time.Now(), errStarved.Error())
	}
	w.facts.Starved = starved
	w.facts.Beat = time.Now()
	w.counts = taken
	return starved
}

func (w *watcher) checkConsumer(due pool.Counts, starved health.Condition) error {
	patience := w.Health().StallAfter
	switch {
	case starved.Active() && time.Since(starved.Since) >= patience && time.Since(w.began) >= patience:
		return errStarved
	case due.Consumers == 0 && !w.isFirstLook: // the count trails a new consumer
		return errConsumerLost
	default:
		return nil
	}
}

// sought says which queues to ask about, of those that this process has not met.
func (w *watcher) sought() func(name string) bool {
	reading := w.Reading()
	isDue := w.isFirstLook || reading == nil && w.hasCompany && !time.Now().Before(w.nextSearch)
	if isDue {
		w.searchGap = min(max(2*w.searchGap, w.Health().ReconcileInterval), longestSearchGap)
		w.nextSearch = time.Now().Add(w.searchGap)
		w.hasCompany = false
	}
	return func(name string) bool {
		if reading != nil {
			if _, isListed := reading.Queues[name]; isListed {
				return true
			}
		}
		return isDue && w.canAsk
	}
}
