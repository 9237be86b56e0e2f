package adopt

import (
	"regexp"
	"slices"
	"strings"

	"amqp-supervisor/internal/rabbit/definitions"
)

// An export shows no consumers. A delay queue in front of a work queue has the same shape as a work
// queue with a TTL in front of its dead-letter queue, so where the shape does not tell, names do.
var (
	hasDelayWord   = wordMatcher(`retry|retries|delay|delayed|wait|waiting|ttl|backoff|scheduled?|deferred|later|hold|holding|requeue`)
	hasFailureWord = wordMatcher(`dl[qxe]?s?|dead|deadletters?|errors?|failed|failures?|` +
		`rejected|rejects|expired|parking|parkinglot|parked|poison|graveyard`)
	hasDeadQueueWord = wordMatcher(`dlq|dead$|dead ?letters?|parking ?lot`)
	endsInErrorWord  = wordMatcher(`(errors?|failures?|^failed)( queue)?$`)
	endsInFailed     = wordMatcher(`failed( queue)?$`)

	wordBreak = regexp.MustCompile(`([a-z])([A-Z])|[^A-Za-z]+`)
)

func wordMatcher(choices string) func(name string) bool {
	among := regexp.MustCompile(`\b(` + choices + `)\b`)
	return func(name string) bool {
		return among.MatchString(strings.ToLower(wordBreak.ReplaceAllString(name, "$1 $2")))
	}
}

func (q *queue) markIfDelay() {
	_, hasTTL := q.Limit("message-ttl")
	targets := q.otherTargets()
	switch {
	case !q.HasDeadLetterExchange():
	case len(targets) == 0:
		// The default exchange takes each message to the queue that its key names.
		q.isDelay = hasTTL && (hasDelayWord(q.Name) || q.exchange == "" && len(q.vhost.Router.KeysInto(q.Name)) > 0)
	case hasDelayWord(q.Name) && (hasTTL || !hasFailureWord(q.exchange) || slices.ContainsFunc(targets, q.isTargetOf)):
		// Its messages may each have their own TTL.
		q.isDelay = slices.ContainsFunc(targets, func(target *queue) bool { return !q.looksDead(target) })
	case hasTTL:
		q.isDelay = slices.ContainsFunc(targets, q.feeds)
	}
}

func (q *queue) isTargetOf(other *queue) bool { return other.targets[q] != definitions.Never }

// looksDead reports whether a name says that target is where q's failures end.
func (q *queue) looksDead(target *queue) bool {
	// payment.failed.retry returns its messages to payment.failed.
	return !q.isTargetOf(target) && hasFailureWord(target.Name) && !strings.Contains(q.Name, target.Name)
}

// feeds reports whether q, which has a TTL, only delays messages on their way to target.
func (q *queue) feeds(target *queue) bool {
	own, _ := q.Limit("message-ttl")
	theirs, targetHasTTL := target.Limit("message-ttl")
	switch {
	case hasDelayWord(target.Name), q.looksDead(target):
		return false
	case q.isTargetOf(target):
		return !targetHasTTL || own < theirs
	case hasFailureWord(q.Name) || !hasFailureWord(q.exchange):
		// A dead-letter queue has no binding but the one for dead letters, and no dead-letter exchange of its own.
		waysIn := len(q.vhost.Router.KeysInto(target.Name))
		return hasDeadQueueWord(q.Name) || len(target.otherTargets()) > 0 || q.exchange == "" && waysIn > 0
	default:
		return false
	}
}

// markDeadLetterQueues marks the queues that get q's dead letters. Where those go back to the exchange
// that q is bound to, they also reach ordinary work queues, so then only a name marks a target.
func (q *queue) markDeadLetterQueues() {
	if q.isDelay {
		return
	}
	for target, reached := range q.targets {
		byShape := !q.isTargetOf(q) && (reached == definitions.Surely || q.allRouted || hasFailureWord(q.exchange))
		// Of two that pass their dead letters to each other, the name tells which is which.
		isOrigin := q.isTargetOf(target) && hasFailureWord(q.Name) && !hasFailureWord(target.Name)
		isClosest := target.deadLettersOf == nil || target.deadLettersOf.targets[target] < reached
		if target != q && isClosest && !isOrigin && (byShape || hasFailureWord(target.Name)) {
			target.deadLettersOf = q
		}
	}
}

// isNamedDead finds the dead-letter queues that a consumer publishes to by itself.
func (q *queue) isNamedDead() bool {
	owner, isSkipped := strings.CutSuffix(q.Name, "_skipped")
	return hasDeadQueueWord(q.Name) || isSkipped && q.vhost.byName[owner] != nil
}

// isNamedError finds the queues where client libraries put the messages that they have failed on.
// A name such as payment.failed may also be an event's, and is taken for that if work is routed to the queue.
func (q *queue) isNamedError() bool {
	return endsInErrorWord(q.Name) || endsInFailed(q.Name) && !q.getsWork()
}

func (q *queue) getsWork() bool {
	delaysForIt := func(other *queue) bool { return other.isDelay && q.isTargetOf(other) }
	return len(q.vhost.Router.KeysInto(q.Name)) > 0 || slices.ContainsFunc(q.vhost.queues, delaysForIt)
}
