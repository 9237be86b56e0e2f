// Package delay keeps a publish target's delayed messages on the broker until they are due.
//
// A message waits in a ladder of quorum queues, each with a fixed TTL, so that none is stuck behind
// one that waits for longer. Every wait queue dead-letters to the target's due queue. The releaser
// consumes that, and looks at the clock: a message that is due goes to its exchange, and any
// other to the wait queue that fits the time that is left.
//
//	new ─▶ wait queue ── TTL ─▶ due queue ─▶ releaser ─▶ its exchange
//	            ▲                               │  └───▶ dead queue, if nothing takes it
//	            └────────── not due yet ────────┘
//
// The broker could pass a message down the ladder by itself. But an outage would then be added to
// the delay, and messages that cannot be routed would block those behind them.
package delay
