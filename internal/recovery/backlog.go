package recovery

import (
	"time"

	"amqp-supervisor/internal/observe/backlog"
	"amqp-supervisor/internal/observe/health"
)

// A handler that accepts nothing for less than this is only being paced.
const briefTrouble = 5 * time.Second

// backlogWatch feeds a tracker from the loop's beats, which come far more often than the broker's counts.
type backlogWatch struct {
	tracker   backlog.Tracker
	nextProbe time.Time
	count     int
	outlook   backlog.Outlook
}

// watchBacklog takes a sample when the count has changed, and else at each probe.
func (l *Loop) watchBacklog(state *State, now time.Time) backlog.Outlook {
	w := &l.backlog
	link := &state.Link
	if link.Backlog == nil {
		w.tracker.LoseCount()
		w.nextProbe = now
		return backlog.Outlook{}
	}
	if *link.Backlog == w.count && now.Before(w.nextProbe) {
		return w.outlook
	}
	halt := haltOf(health.Judge(now, l.Health(), l.facts(state)), now)
	sample := backlog.Sample{
		At: now, Ready: *link.Backlog, SetAside: link.SetAside, Local: l.Engine.Backlog(), Halt: halt,
		Consumers:    1 + link.OtherConsumers,
		LeavesUnseen: link.Overflows || halt == backlog.Standby || halt == backlog.Paused && link.OtherConsumers > 0,
		TTL:          link.MessageTTL,
	}
	if link.SingleActive {
		sample.Consumers = 1
	}
	w.nextProbe = now.Add(l.UntilTick())
	w.count = sample.Ready
	w.outlook = w.tracker.Observe(&sample)
	return w.outlook
}

func haltOf(verdict health.Verdict, now time.Time) backlog.Halt {
	switch {
	case verdict.State == health.Paused:
		return backlog.Paused
	case verdict.State == health.Standby:
		return backlog.Standby
	case (verdict.State == health.Holding || verdict.State == health.Failing) && now.Sub(verdict.Since) >= briefTrouble:
		return backlog.HandlerDown
	default:
		return backlog.Running
	}
}
