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
	delayWord    = word(`retry|retries|delay|delayed|wait|waiting|ttl|backoff|scheduled?|deferred|later|hold|holding|requeue`)
	failureWord  = word(`dl[qxe]?s?|dead|deadletters?|errors?|failed|failures?|rejected|rejects|expired|parking|parkinglot|parked|poison|graveyard`)
	deadQueueTag = word(`dlq|dead$|dead ?letters?|parking ?lot`)

	wordBreak = regexp.MustCompile(`([a-z])([A-Z])|[^A-Za-z]+`)
)

func word(choices string) func(name string) bool {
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
		q.delays = hasTTL && (delayWord(q.Name) || q.exchange == "" && len(q.estate.Router.KeysInto(q.Name)) > 0)
	case delayWord(q.Name) && (hasTTL || !failureWord(q.exchange) || slices.ContainsFunc(targets, q.isTargetOf)):
		// Its messages may each have their own TTL.
		q.delays = slices.ContainsFunc(targets, func(target *queue) bool { return !q.looksDead(target) })
	case hasTTL:
		q.delays = slices.ContainsFunc(targets, q.feeds)
	}
}

func (q *queue) isTargetOf(other *queue) bool { return other.targets[q] != definitions.Never }

// looksDead reports whether a name says that target is where q's failures end.
func (q *queue) looksDead(target *queue) bool {
	// payment.failed.retry returns its messages to payment.failed.
	return !q.isTargetOf(target) && failureWord(target.Name) && !strings.Contains(q.Name, target.Name)
}

// feeds reports whether q, which has a TTL, is a way to target rather than a place of work itself.
func (q *queue) feeds(target *queue) bool {
	own, _ := q.Limit("message-ttl")
	theirs, targetHasTTL := target.Limit("message-ttl")
	switch {
	case delayWord(target.Name), q.looksDead(target):
		return false
	case q.isTargetOf(target):
		return !targetHasTTL || own < theirs
	case failureWord(q.Name) || !failureWord(q.exchange):
		// A dead-letter queue has one way in, and no way on.
		waysIn := len(q.estate.Router.KeysInto(target.Name))
		return deadQueueTag(q.Name) || len(target.otherTargets()) > 0 || q.exchange == "" && waysIn > 0
	default:
		return false
	}
}

// markDeadLetterQueues spares the neighbours of a queue whose dead letters go back to the exchange
// that they came from.
func (q *queue) markDeadLetterQueues() {
	if q.delays {
		return
	}
	for target, reached := range q.targets {
		byShape := !q.isTargetOf(q) && (reached == definitions.Surely || q.allRouted || failureWord(q.exchange))
		// Of two that pass their dead letters to each other, the name tells which is which.
		isOrigin := q.isTargetOf(target) && failureWord(q.Name) && !failureWord(target.Name)
		isClosest := target.deadLettersOf == nil || target.deadLettersOf.targets[target] < reached
		if target != q && isClosest && !isOrigin && (byShape || failureWord(target.Name)) {
			target.deadLettersOf = q
		}
	}
}

// isNamedDead finds the dead-letter queues that a consumer publishes to by itself.
func (q *queue) isNamedDead() bool {
	return deadQueueTag(q.Name) || slices.ContainsFunc([]string{"_error", "_skipped"}, func(suffix string) bool {
		owner, has := strings.CutSuffix(q.Name, suffix)
		return has && q.estate.byName[owner] != nil
	})
}
