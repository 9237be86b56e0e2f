package stream

import (
	"cmp"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/queue"
	"amqp-supervisor/internal/rabbit/settle"
	"amqp-supervisor/internal/rabbit/topology"
	"amqp-supervisor/internal/recovery"
)

// reader is one replica's part in a group. It has one goroutine, in run.
type reader struct {
	loop      *recovery.Loop
	work      *queue.Connector
	vhost     queue.VHost
	publisher settle.Publisher
	replica   string // tells its own hellos from others'
	woken     chan struct{}
	published atomic.Pointer[status]
	draining  sync.WaitGroup // subscriptions, until their last requests have ended

	missedLogs *rate.Limiter

	// Only its goroutine uses the rest.
	status status
	// A message that the broker cannot send ends its connection. So that this does not cost the lead, the
	// position queue and the stream have a lease each.
	positionLease queue.Lease
	stream        *stream
	troubledAt    time.Time // when it was last published to be in trouble
	interruptions interruptions
	// lastKnown is the position at the end of its last term, which may be newer than the broker's.
	lastKnown *position
}

// status is what a reader has to say of itself.
type status struct {
	at           time.Time
	tried, setUp bool
	isLeading    bool
	standbySince time.Time

	refused, connecting health.Condition
	stall               health.Condition // the broker has lost the cursor
	unsaved             health.Condition // the position queue takes no records
	unreadable          health.Condition // the broker cannot send what the stream has
	missed              health.Condition // the latest loss

	noProgress health.Stall

	report health.StreamReport
	lag    int
}

func newReader(loop *recovery.Loop, vhost queue.VHost) *reader {
	settings := loop.Settings()
	r := &reader{
		loop: loop, vhost: vhost, publisher: vhost.NewPublisher(), replica: rand.Text(), woken: make(chan struct{}, 1),
		missedLogs:    rate.NewLimiter(rate.Every(10*time.Second), 10),
		positionLease: vhost.Lease(settings.PositionQueue()),
	}
	r.stream = &stream{reader: r, lease: vhost.Lease(settings.Name)}
	r.status.connecting = health.Condition{Since: time.Now(), Reason: "starting"}
	r.status.report.Group = settings.Stream.Group
	r.published.Store(new(r.status))
	return r
}

func (r *reader) release() {
	r.positionLease.Release()
	r.stream.lease.Release()
	r.vhost.Release()
}

func (r *reader) wake()           { signal(r.woken) }
func (r *reader) isLeading() bool { return r.published.Load().isLeading }
func (r *reader) hasEnded() bool  { return r.loop.Context().Err() != nil }

func (r *reader) plan() topology.Plan {
	settings := r.loop.Settings()
	return topology.For(settings.Queue, settings.Exchanges)
}

// publish makes the status known, and has the loop beat if more than the offsets have changed.
func (r *reader) publish() {
	r.status.at = time.Now()
	r.status.noProgress = r.noProgress()
	if s := &r.status; !s.setUp || s.stall.Active() || s.unreadable.Active() {
		r.troubledAt = s.at
	}
	was := *r.published.Swap(new(r.status))
	was.at = r.status.at
	was.lag = r.status.lag
	was.report = r.status.report
	if was != r.status {
		r.loop.Engine.SignalChange()
	}
}

// rejoinIfCalm gives up a connection of the reader's own once all has been well for a while. If it does, the caller has to reconnect.
func (r *reader) rejoinIfCalm(lease queue.Lease) bool {
	if !lease.MayRejoin(r.troubledAt) {
		return false
	}
	lease.Rejoin()
	return true
}

// run takes part in the group until the stream is removed or the process stops.
func (r *reader) run() {
	defer r.draining.Wait()
	gaps := pool.NewBackOff(25*time.Millisecond, 4*time.Second)
	for !r.hasEnded() {
		began := time.Now()
		err := r.takePart()
		r.status.isLeading = false
		r.status.standbySince = time.Time{}
		r.status.stall = health.Condition{}
		r.status.unsaved = health.Condition{}
		r.status.unreadable = health.Condition{}
		r.status.report = health.StreamReport{Group: r.status.report.Group, StreamTotals: r.status.report.StreamTotals}
		if err == nil {
			r.status.connecting = r.status.connecting.Continue(time.Now(), "joining the group anew, behind its other replicas")
			r.publish()
			continue
		}
		r.noteInterruption(began, err)
		r.noteTrouble(err, false)
		r.publish()
		if time.Since(began) >= steadyAfter {
			gaps.Reset()
		}
		gap := gaps.NextBackOff()
		if !r.status.refused.Active() {
			gap = min(gap, recheckGap)
		}
		select {
		case <-time.After(gap):
		case <-r.loop.Context().Done():
		}
	}
}

// takePart stands by until this replica leads, and then leads. It returns nil if it has left on purpose.
func (r *reader) takePart() (err error) {
	conn, err := r.positionLease.Conn(r.loop.Context())
	if err != nil {
		r.interruptions.Reset() // an outage explains it
		return err
	}
	defer conn.Release()
	defer func() {
		if _, overran := errors.AsType[*pool.OverrunError](err); overran {
			r.positionLease.Blame(err)
		} else if err != nil {
			err = cmp.Or(conn.Err(), err)
		}
	}()
	r.loop.AwaitPausesAside() // it may have been cut off while the group was paused
	planned := r.plan().Position
	positions, err := joinPositionQueue(conn, planned, r.vhost.NewTag(planned.Name), r.loop.Log)
	if err != nil {
		return err
	}
	defer positions.close()
	first, err := r.standBy(positions)
	if first == nil {
		return err
	}
	return newTerm(r, positions).run(*first)
}

// noteTrouble tells health why the stream is not being read.
func (r *reader) noteTrouble(err error, closedOwnConn bool) {
	if r.hasEnded() {
		return
	}
	s := &r.status
	s.tried = true
	s.setUp = false
	if closedOwnConn || pool.IsRefusal(err) || topology.IsWrongType(err) {
		s.refused = s.refused.Continue(time.Now(), pool.Describe(err))
	} else {
		s.refused = health.Condition{}
		s.connecting = s.connecting.Continue(time.Now(), pool.Describe(err))
	}
}

// noteSetUp ends what noteTrouble began.
func (r *reader) noteSetUp() {
	r.status.tried = true
	r.status.setUp = true
	r.status.refused = health.Condition{}
	r.status.connecting = health.Condition{}
}

// noteWrite takes the result of a write to the position queue.
func (r *reader) noteWrite(err error) {
	if err == nil {
		r.status.unsaved = health.Condition{}
		return
	}
	r.status.tried = true
	r.status.connecting = health.Condition{}
	r.status.unsaved = r.status.unsaved.Continue(time.Now(), "reading waits for the group's position to be saved: "+pool.Describe(err))
}
