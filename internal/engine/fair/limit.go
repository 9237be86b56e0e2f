package fair

import "amqp-supervisor/internal/observe/backlog"

// Limit says what the keys wait for while none has a turn. It goes by the key that is next.
func (t *Turns[M]) Limit() backlog.Limit {
	switch {
	case t.resting.Len() > 0 && !t.resting.keys[0].pace.isHeld():
		return backlog.RateLimit
	case t.held > 0:
		return backlog.HeldKeys
	case t.limits.Concurrency > 0:
		return backlog.Concurrency
	default:
		return backlog.Handler
	}
}
