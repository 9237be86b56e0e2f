package queue

import (
	"reflect"
	"time"

	"amqp-supervisor/internal/rabbit/topology"
)

// scope is how much a round of reconciling does.
type scope int

const (
	changedCounts scope = iota // counts the wait and dead queues whose depth may have changed
	wholeTopology              // declares everything
)

// reconciler declares the topology again during a session, since a deleted binding or exchange gives
// no signal, and counts the wait and dead queues while at it. The declares run beside the loop and
// on the spare channel, so neither a wait for that channel nor a refusal holds consuming up.
type reconciler struct {
	connector *Connector
	conn      Conn
	results   chan reconciled
	running   bool
	again     bool      // everything is to be declared once the running round ends
	last      time.Time // when everything was declared
}

type reconciled struct {
	scope scope
	plan  *topology.Plan
	found topology.Found
	err   error
}

func newReconciler(s *session) *reconciler {
	s.search.beginSession()
	return &reconciler{connector: s.Connector, conn: s.conn, results: make(chan reconciled, 1), last: s.began}
}

// startIfDue is called at each probe, and starts early if the next would be too late.
func (r *reconciler) startIfDue() {
	settings := r.connector.loop.Health()
	switch {
	case r.running:
	case time.Since(r.last)+settings.ProbeInterval >= settings.ReconcileInterval:
		r.start(wholeTopology)
	default:
		r.start(changedCounts)
	}
}

func (r *reconciler) start(what scope) {
	if r.running {
		r.again = r.again || what == wholeTopology
		return
	}
	s := r.connector
	s.scheduleRecounts()
	sought := s.takeWaitQueuesToSeek()
	if what == changedCounts && len(sought) == 0 && !s.found.NeedsRecount() {
		return
	}
	r.running = true
	result := reconciled{scope: what, plan: s.plan(), found: s.found.Clone()}
	for _, name := range sought {
		result.found.ScheduleLookup(name)
	}
	apply := result.plan.Recount
	if what == wholeTopology {
		apply = result.plan.Apply
		r.last = time.Now()
		r.again = false
	}
	go func() {
		result.err = r.conn.WithSpare(func(ch topology.Declarer) error { return apply(s.noting(ch), &result.found) })
		r.results <- result
	}()
}

// scheduleRecounts marks the wait and dead queues that have been used. It must not run beside a round, whose result would undo it.
func (s *Connector) scheduleRecounts() {
	for name, use := range s.settler.TakeUses() {
		s.found.NoteUse(name, use)
	}
	// Counting a classic queue also puts off its expiry.
	expiry := s.traits().DeadExpiry
	mustKeepAlive := s.found.Depths.Dead > 0 && expiry != topology.NoLimit && expiry < 2*s.loop.Health().ReconcileInterval
	if dead := s.planned.Dead; dead != nil && (s.recountDead.Swap(false) || mustKeepAlive) {
		s.found.ScheduleRecount(dead.Name)
	}
}

// blameIfLost finds out whether it was a round of this queue's that cost the connection.
func (r *reconciler) blameIfLost() {
	if r.running && r.conn.Err() != nil {
		result := <-r.results
		r.connector.blameOverrun(result.err)
	}
}

// finish returns an error only where the session cannot go on. The queue is being consumed, so a
// refusal is part of what was found.
func (r *reconciler) finish(result reconciled) error {
	r.running = false
	if result.err != nil {
		return result.err
	}
	s := r.connector
	changed := !reflect.DeepEqual(s.found.Sides, result.found.Sides)
	s.noteFound(result.found)
	if result.scope == wholeTopology {
		s.noteAccepted(result.plan)
	}
	if changed || result.scope == wholeTopology {
		s.assess()
	}
	if r.again {
		r.start(wholeTopology)
	}
	return nil
}
