package queue

import (
	"slices"
	"time"

	"amqp-supervisor/internal/rabbit/management"
)

// The gap between two searches doubles from reconcile_interval, this many times.
const searchDoublings = 5

// waitQueueSearch paces the asking for wait queues that another replica has made, which are to be counted too.
// Asking for one that is missing costs an error in the broker's log, so after the first search it is done rarely.
type waitQueueSearch struct {
	othersMayRetry    bool // another process may have consumed the queue since the last search
	othersMaySetAside bool // likewise, since the last search for lanes
	lastForLanes      time.Time
	isNewSession      bool
	last              time.Time
	repeats           int
	reading           *management.Reading // the last one that was gone through
}

// beginSession starts over: others may have had the queue meanwhile, and the last session's round may be lost.
func (w *waitQueueSearch) beginSession() {
	w.othersMayRetry = true
	w.othersMaySetAside = true
	w.isNewSession = true
	w.reading = nil
}

// takeWaitQueuesToSeek names those that may exist unknown to this process, as far as it is time to ask. The caller asks for them.
func (s *Connector) takeWaitQueuesToSeek() (names []string) {
	api := s.broker.Management
	if s.search.isNewSession {
		s.search.isNewSession = false
		api.NoteBrokerIsUp()
	}
	if reading := api.Status(s.vhostName).Latest; reading != nil {
		return s.takeListedWaitQueues(reading)
	}
	if api.IsFirstReadingDue(s.vhostName) {
		return nil
	}
	again := s.isRepeatDue() && s.broker.searches.Allow()
	if again {
		s.search.repeats = min(s.search.repeats+1, searchDoublings)
	}
	for _, wait := range s.planned.Waits {
		if _, asked := s.found.Sides[wait.Name]; !asked || again {
			names = append(names, wait.Name)
		}
	}
	names = append(names, s.lanesToSeek(again)...)
	if names != nil {
		s.search.last = time.Now()
		s.search.othersMayRetry = false
	}
	return names
}

// lanesToSeek names the first lane, which leads to the others. A fair queue asks for all once, in case some were deleted.
func (s *Connector) lanesToSeek(again bool) (names []string) {
	if len(s.planned.Lanes) == 0 {
		return nil
	}
	first := s.planned.Lanes[0].Name
	side, asked := s.found.Sides[first]
	if !asked && s.planned.SetsAside {
		for _, lane := range s.planned.Lanes {
			names = append(names, lane.Name)
		}
		return names
	}
	// A replica may have made the lanes and then died, so a fair queue does not let its search slow down.
	w := &s.search
	isFairAndDue := s.planned.SetsAside && w.othersMaySetAside && time.Since(w.lastForLanes) >= s.loop.Health().ReconcileInterval
	if side.Arguments != nil || asked && !again && !isFairAndDue {
		return nil
	}
	w.lastForLanes = time.Now()
	w.othersMaySetAside = false
	return []string{first}
}

func (s *Connector) isRepeatDue() bool {
	w := &s.search
	othersMayRetry := w.othersMayRetry || s.cannotInspect
	return othersMayRetry && !w.last.IsZero() && time.Since(w.last) >= s.loop.Health().ReconcileInterval<<w.repeats
}

func (s *Connector) takeListedWaitQueues(reading *management.Reading) (names []string) {
	if reading == s.search.reading {
		return nil
	}
	s.search.reading = reading
	s.search.last = time.Now()
	for _, wait := range slices.Concat(s.planned.Waits, s.planned.HighWaits, s.planned.Lanes) {
		if _, listed := reading.Queues[wait.Name]; listed && s.found.Sides[wait.Name].Arguments == nil {
			names = append(names, wait.Name)
		}
	}
	return names
}
