package delay

import (
	"errors"
	"slices"
	"time"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/ops/risk"
	"amqp-supervisor/internal/rabbit/management"
	"amqp-supervisor/internal/rabbit/topology"
)

// A queue that has been deleted is reported for this long.
const vanishedLifetime = time.Hour

// risks is what can lose or delay the line's messages.
type risks struct {
	reading    *management.Reading // from which found comes
	found      []health.Risk
	vanished   string // the last queue that was found deleted
	vanishedAt time.Time
}

func (r *risks) all(now time.Time) []health.Risk {
	if r.vanished == "" || r.reading != nil || now.Sub(r.vanishedAt) >= vanishedLifetime {
		return r.found
	}
	return []health.Risk{{
		Queue: r.vanished, Loses: true, Effect: "it was deleted with whatever it held, perhaps by a policy with expires",
		Remedy: "run `supervisor check --definitions FILE` on an export of the broker",
	}}
}

func (l *Line) noteVanished(name string) {
	l.Log.Error("a queue of delayed messages has been deleted, with whatever it held", "queue", name)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.risks.vanished = l.Due.Qualify(name)
	l.risks.vanishedAt = time.Now()
}

func (l *Line) knowledge(reading *management.Reading) topology.Knowledge {
	known := topology.Knowledge{Plan: &l.plan, Found: new(topology.Found)}
	if reading != nil {
		known.Definitions = reading.Definitions
	}
	return known
}

// Traits are those of the due queue and its dead queue, for the dead commands.
func (l *Line) Traits() topology.Traits { return l.knowledge(l.Reading()).Traits(time.Now()) }

// assess finds the risks anew if the reading is a new one, and returns them.
func (l *Line) assess(reading *management.Reading) []health.Risk {
	l.mu.Lock()
	was := l.risks
	if reading != was.reading {
		l.risks.reading = reading
		l.risks.found = risk.FindForDelays(risk.Evidence{Knowledge: l.knowledge(reading), Config: l.Due, VHost: l.Due.VHost})
	}
	found := l.risks.found
	l.mu.Unlock()
	if reading == was.reading {
		return found
	}
	for _, r := range found {
		if !slices.Contains(was.found, r) {
			l.Log.Warn("risk on the broker", "risk", r.String(), "remedy", r.Remedy)
		}
	}
	return found
}

// knownLoss is a policy that would lose a message while it waits. Such a message is better refused.
func (l *Line) knownLoss() error {
	for _, r := range l.assess(l.Reading()) {
		isWait := r.Queue != l.Due.ID() && r.Queue != l.Due.Qualify(l.plan.Dead.Name)
		if r.Loses && isWait {
			return errors.New(r.String())
		}
	}
	return nil
}
