package adopt

import (
	"fmt"
	"slices"
	"strings"

	"amqp-supervisor/internal/rabbit/definitions"
)

// deadLetterChoice is what is to become of a queue's dead letters.
type deadLetterChoice struct {
	reject    bool
	deadQueue string // the owner's
	// retriesInPlace keeps retries out of wait queues, from which they would return under a key that is dropped.
	retriesInPlace bool
	notes          []string
}

// chooseDeadLettering leaves dead letters to the owner's exchange only where they are sure to be kept.
func (q *queue) chooseDeadLettering() deadLetterChoice {
	ours := func(since string) deadLetterChoice {
		return deadLetterChoice{notes: []string{"Dead letters go to a queue of the supervisor's, since " + since + "."}}
	}
	targets := q.otherTargets()
	exchange := fmt.Sprintf("its dead-letter exchange %q", q.exchange)
	switch {
	case q.PoliciesDiffer("dead-letter-exchange"), q.HasDeadLetterExchange() && q.PoliciesDiffer("dead-letter-routing-key"):
		return ours("policies of the same priority differ on where to send them")
	case !q.HasDeadLetterExchange():
		return deadLetterChoice{}
	case q.isTargetOf(q):
		return ours(exchange + " can send them back to the queue")
	case slices.ContainsFunc(targets, func(target *queue) bool { return target.isDelay }):
		return ours(exchange + " leads to a delay queue, from which they would come back for ever")
	case len(targets) == 0:
		return ours(exchange + " leads to no queue")
	case !q.allRouted:
		return ours(exchange + " does not route every key or header that a message may have")
	case slices.ContainsFunc(targets, (*queue).isShortLived):
		return ours(exchange + " leads to a temporary queue")
	}
	choice := deadLetterChoice{reject: true}
	_, hasTTL := q.Limit("message-ttl")
	dropsName := "A retry returns from a wait queue with the queue's name for a key, which " + exchange + " drops."
	switch {
	case q.directRouted:
	case hasTTL || q.IsBounded() && q.DropsHead():
		choice.retriesInPlace = true
		choice.notes = append(choice.notes, dropsName,
			"The queue's TTL or length limit would lose it. Bind a dead-letter queue by that key before you remove retry.mode.")
	default:
		choice.notes = append(choice.notes, dropsName, "While an old consumer may get a retry and reject it, set retry.mode: memory.")
	}
	targets = slices.DeleteFunc(targets, func(target *queue) bool {
		return q.targets[target] != definitions.Surely || target.Type == definitions.Stream || !fitsConfig(target.Name)
	})
	if len(targets) == 0 {
		choice.notes = append(choice.notes, "No one queue gets all its dead letters, so the dead commands show only those that the exchange did not take.")
		return choice
	}
	choice.deadQueue = slices.MaxFunc(targets, func(a, b *queue) int { return q.closeness(a) - q.closeness(b) }).Name
	return choice
}

func (q *queue) isShortLived() bool {
	_, expires := q.Limit("expires")
	return expires || q.AutoDelete
}

// closeness prefers a queue's own dead-letter queue to one that collects everybody's.
func (q *queue) closeness(target *queue) (score int) {
	if strings.Contains(target.Name, q.Name) {
		score += 2
	}
	if hasFailureWord(target.Name) {
		score++
	}
	return score
}
