package risk

import (
	"fmt"
	"slices"
	"strings"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/rabbit/definitions"
)

// leak is why a queue's dead-letter exchange does not catch every message.
type leak struct {
	cause, remedy string
	// isDoubtful says that what has not been seen may close it, so it fails no check.
	isDoubtful bool
}

// findLeak follows what the broker removes from the queue by itself, for its age or the queue's length.
func (s *subject) findLeak() *leak {
	if s.isOurs() {
		return &leak{} // whatever takes them, they have left the supervisor's care
	}
	// The broker drops a message that it would dead-letter to the queue that it is in.
	isOther := func(queue string) bool { return queue != s.Name }
	if found := s.leakOf(s.firstKeys, isOther); found != nil || !s.HasDeadLetterExchange() {
		return found
	}
	// What comes back through the default exchange has the queue's name for a key.
	found := s.leakOf(s.ownName, isOther)
	switch {
	case found == nil:
	case s.role == consumed && len(s.evidence.Plan.Waits) > 0:
		found.cause += ", which a retry has once it is back from a wait queue"
	default:
		found.cause += ", which only a replayed or copied message has"
		found.isDoubtful = true
	}
	return found
}

func (s *subject) ownName() []definitions.Keys {
	return []definitions.Keys{definitions.Exactly(s.Name)}
}

// firstKeys are those that publishers use. A queue with no binding is reached by its name.
func (s *subject) firstKeys() []definitions.Keys {
	if bound := s.evidence.Routes().KeysInto(s.Name); len(bound) > 0 {
		return bound
	}
	return s.ownName()
}

// leakOf is nil if messages with those keys reach a queue that counts, or if nothing speaks against that.
func (s *subject) leakOf(keys func() []definitions.Keys, counts func(queue string) bool) *leak {
	e := s.evidence
	exchange, isSet := s.Text("dead-letter-exchange")
	if !isSet {
		return s.noExchange()
	}
	routes := e.Routes()
	// All routes of an exchange are known if they were read, or if it is not there yet.
	isKnown := e.Definitions != nil && e.Definitions.Router != nil || slices.Contains(e.Found.MissingExchanges, exchange)
	fixedKey, hasFixedKey := s.Text("dead-letter-routing-key")
	leadsToOthers := exchange == "" && hasFixedKey || strings.HasPrefix(exchange, "amq.") || !routes.HasExchange(exchange)
	switch {
	case !isKnown && leadsToOthers:
		return nil // the config does not make what lies behind it
	case !routes.HasExchange(exchange):
		return &leak{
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

func (s *subject) noExchange() *leak {
	e := s.evidence
	found := &leak{cause: "it has no dead-letter exchange", remedy: "give it a dead-letter exchange that a queue is bound to, by a policy"}
	// This is how import describes a queue whose exchange comes from a policy.
	if e.Definitions == nil && s.role == consumed && !e.Config.Declare && e.Config.Rejects() {
		found.cause += ", unless a policy gives it one"
		found.isDoubtful = true
	}
	return found
}

func unrouted(exchange string, key definitions.Keys, isKnown bool) *leak {
	which := fmt.Sprintf("the key %q", key)
	if key.IsPattern() {
		which = fmt.Sprintf("every key of %q", key)
	}
	found := &leak{
		cause:  fmt.Sprintf("its dead-letter exchange %q has no binding to another queue that surely takes %s", exchange, which),
		remedy: fmt.Sprintf("bind a queue to the exchange %q so that it takes %s", exchange, which),
	}
	if exchange == "" {
		found.cause = "its dead-letter exchange is the default one, and no other queue is named by " + which
		found.remedy = "have its dead-letter routing key name another queue that exists"
	}
	if !isKnown {
		found.cause = "as far as the config shows, " + found.cause
		found.isDoubtful = true
	}
	return found
}

// rejectRisk loses nothing: the supervisor keeps a letter that the exchange would drop.
func (s *subject) rejectRisk() []health.Risk {
	q := s.evidence.Config
	if !q.Rejects() {
		return nil
	}
	found := s.leakOf(s.firstKeys, func(string) bool { return true })
	if found == nil || found.isDoubtful || s.evidence.Definitions == nil && !s.HasDeadLetterExchange() {
		return nil
	}
	return []health.Risk{{
		Queue: s.Name, Remedy: found.remedy + "; or set dead_letter: queue",
		Effect: fmt.Sprintf("with dead_letter: reject, dead letters go to %q instead, since %s", q.DeadQueue(), found.cause),
	}}
}
