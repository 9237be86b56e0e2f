package recovery

import (
	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/fair"
	"amqp-supervisor/internal/pause"
)

// Pause pauses or resumes a queue, or one of its keys. It may wait a few seconds for the broker.
func (s *Supervisor) Pause(id string, command pause.Command) (pause.Result, error) {
	l := s.view.Load().byID[id]
	if l == nil {
		return pause.Result{}, config.ErrNoSuchQueue
	}
	if command.Key != nil {
		command.Key = new(fair.KeyName(*command.Key))
	}
	return l.pauses.Do(command)
}

// IsPaused reports whether the queue should have no subscription. Its engine starts no request either way.
func (l *Loop) IsPaused() bool { return l.pauses.State().Queue != nil }

// AwaitPauses learns of the pauses that other replicas have set. A connector calls it once it has a connection, before it subscribes.
func (l *Loop) AwaitPauses() { l.Work(l.AwaitPausesAside) }

// AwaitPausesAside is AwaitPauses for another goroutine than the loop's.
func (l *Loop) AwaitPausesAside() { l.pauses.AwaitCurrent(l.ctx) }

func (l *Loop) applyPauses(state *pause.State) {
	l.Engine.SetPaused(state.Queue != nil)
	l.Engine.SetPausedKeys(state.Keys)
	l.nudge()
}

// pausedKeys leaves out those that are left from a fair_by that has been removed.
func (l *Loop) pausedKeys() int {
	if !l.Settings().IsFair() {
		return 0
	}
	return len(l.pauses.State().Keys)
}
