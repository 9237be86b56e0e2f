package engine

import (
	"time"

	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
)

// A message that needs a rescue gets one once it has waited this long for the handler. Posting it is
// quicker than a copy, keeps its place, and on a narrow link is the only progress there can be.
const rescueAfter = time.Second

// rescueIfItWaits is for a message that has just become ready, delayed or oversized.
func (e *Engine) rescueIfItWaits(m *entry) {
	if !m.needsRescue {
		return
	}
	surelyWaits := e.breaker.State() == blame.Down || e.pace.stopping || e.pace.paused || m.state == oversized || m.state == held || m.state == keyPaused
	if surelyWaits {
		e.rescue(m, nil)
		return
	}
	time.AfterFunc(rescueAfter, func() {
		e.update(func(time.Time) {
			if m.needsRescue && (m.state.isIn(readyOrPausedStates) || m.state == delayed) {
				e.rescue(m, nil)
			}
		})
	})
}

// rescue has the source remove a message's risk. If it cannot, the message goes on here, after the delay that it was in.
func (e *Engine) rescue(m *entry, unfinishedDelay *failure) {
	if m.state == delayed {
		unfinishedDelay = m.failure
		unfinishedDelay.timer.Stop()
	}
	m.needsRescue = false
	e.rescues++
	e.settleAtSource(m, Rescue{}, func(receipt Receipt, err error, now time.Time) {
		e.rescues--
		if err != nil {
			e.resume(m, unfinishedDelay, now)
			return
		}
		e.finishCopied(m, receipt, &delivery.Result{Reason: receipt.Cause}, now)
	})
}

// IsRescuing reports whether a moment's wait before Release may yet save messages that are at risk.
func (s *Subscription) IsRescuing() bool {
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if s.isReleased {
		return false
	}
	needsRescue := func(m *entry) bool { return m.needsRescue }
	return e.rescues > 0 || e.ledger.count(gathering) > 0 || e.ledger.contains(needsRescue, allStatesBut(queued, undecided, settling, oversized)...)
}
