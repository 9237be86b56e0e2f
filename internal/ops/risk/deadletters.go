package risk

import (
	"fmt"
	"slices"
	"strings"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/rabbit/definitions"
)

// deadLetterGap is why a queue's dead-letter exchange does not catch every message.
type deadLetterGap struct {
	cause, remedy string
	// isDoubtful says that a policy or binding that cannot be seen may close the gap, so it fails no check.
	isDoubtful bool
}

// findGap follows what the broker removes from the queue by itself, for its age or the queue's length.
func (q *queue) findGap() *deadLetterGap {
	if q.isOurs() {
		return &deadLetterGap{} // whatever takes them, they have left the supervisor's care
	}
	// The broker drops a message that it would dead-letter to the queue that it is in.
	isOther := func(name string) bool { return name != q.Name }
	if gap := q.gapFor(q.publishedKeys, isOther); gap != nil || !q.HasDeadLetterExchange() {
		return gap
	}
	// What comes back through the default exchange has the queue's name for a key.
	gap := q.gapFor(q.ownName, isOther)
	switch {
	case gap == nil:
	case q.role == consumed && len(q.evidence.Plan.Waits) > 0:
		gap.cause += ", which a retry has once it is back from a wait queue"
	default:
		gap.cause += ", which only a replayed or copied message has"
		gap.isDoubtful = true
	}
	return gap
}

func (q *queue) ownName() []definitions.Keys {
	return []definitions.Keys{definitions.Exactly(q.Name)}
}

// publishedKeys are those that publishers use. A queue with no binding is reached by its name.
func (q *queue) publishedKeys() []definitions.Keys {
	if bound := q.evidence.Routes().KeysInto(q.Name); len(bound) > 0 {
		return bound
	}
	return q.ownName()
}

// gapFor is nil if dead letters with those keys reach a queue for which counts is true, or if nothing
// that is known speaks against that.
func (q *queue) gapFor(keys func() []definitions.Keys, counts func(name string) bool) *deadLetterGap {
	e := q.evidence
	exchange, isSet := q.Text("dead-letter-exchange")
	if !isSet {
		return q.noExchange()
	}
	routes := e.Routes()
	// All routes of an exchange are known if they were read, or if it is not there yet.
	isKnown := e.Definitions != nil && e.Definitions.Router != nil || slices.Contains(e.Found.MissingExchanges, exchange)
	fixedKey, hasFixedKey := q.Text("dead-letter-routing-key")
	leadsToOthers := exchange == "" && hasFixedKey || strings.HasPrefix(exchange, "amq.") || !routes.HasExchange(exchange)
	switch {
	case !isKnown && leadsToOthers:
		return nil // the config does not make what lies behind it
	case !routes.HasExchange(exchange):
		return &deadLetterGap{
			cause:  fmt.Sprintf("its dead-letter exchange %q does not exist", exchange),
			remedy: fmt.Sprintf("declare the exchange %q, and bind a queue to it", exchange),
		}
	}
	sent := keys()
	if hasFixedKey {
		sent = []definitions.Keys{definitions.Exactly(fixedKey)}
	}
	for _, key := range sent {
		if !routes.Delivers(exchange, key, counts) {
			return unrouted(exchange, key, isKnown)
		}
	}
	return nil
}

func (q *queue) noExchange() *deadLetterGap {
	e := q.evidence
	gap := &deadLetterGap{cause: "it has no dead-letter exchange", remedy: "give it a dead-letter exchange that a queue is bound to, by a policy"}
	// This is how import describes a queue whose exchange comes from a policy.
	if e.Definitions == nil && q.role == consumed && !e.Config.Declare && e.Config.Rejects() {
		gap.cause += ", unless a policy gives it one"
		gap.isDoubtful = true
	}
	return gap
}

func unrouted(exchange string, key definitions.Keys, isKnown bool) *deadLetterGap {
	which := fmt.Sprintf("the key %q", key)
	if key.IsPattern() {
		which = fmt.Sprintf("every key of %q", key)
	}
	gap := &deadLetterGap{
		cause:  fmt.Sprintf("its dead-letter exchange %q has no binding to another queue that surely takes %s", exchange, which),
		remedy: fmt.Sprintf("bind a queue to the exchange %q so that it takes %s", exchange, which),
	}
	if exchange == "" {
		gap.cause = "its dead-letter exchange is the default one, and no other queue is named by " + which
		gap.remedy = "have its dead-letter routing key name another queue that exists"
	}
	if !isKnown {
		gap.cause = "as far as the config shows, " + gap.cause
		gap.isDoubtful = true
	}
	return gap
}

// rejectRisk is for dead_letter: reject with an exchange that would drop letters. Nothing is lost, since
// the supervisor then keeps them in its own dead queue.
func (q *queue) rejectRisk() []health.Risk {
	cfg := q.evidence.Config
	if !cfg.Rejects() {
		return nil
	}
	gap := q.gapFor(q.publishedKeys, func(string) bool { return true })
	if gap == nil || gap.isDoubtful || q.evidence.Definitions == nil && !q.HasDeadLetterExchange() {
		return nil
	}
	return []health.Risk{{
		Queue: q.Name, Remedy: gap.remedy + "; or set dead_letter: queue",
		Effect: fmt.Sprintf("with dead_letter: reject, dead letters go to %q instead, since %s", cfg.DeadQueue(), gap.cause),
	}}
}
