// Package risk finds the settings on a broker that can lose or delay a queue's messages, and says
// how to shield the queue from each. It has no clock, lock or I/O.
package risk

import (
	"fmt"
	"slices"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/definitions"
	"amqp-supervisor/internal/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/topology"
)

// Evidence is all that is known of one queue of the config.
type Evidence struct {
	topology.Knowledge
	Config *config.Queue
	VHost  string
	// BoundByConfig lists the exchanges that will have a binding once the config is applied.
	BoundByConfig []string
	// ReturnedEarly is when a retry last came back before its time.
	ReturnedEarly time.Time
}

type role uint8

const (
	consumed role = 1 << iota
	wait
	dead
)

// subject is one queue on the broker.
type subject struct {
	definitions.Settings
	role     role
	evidence *Evidence
}

// Find lists the risks to a queue, its wait queues and its dead queue. Those that can lose messages come first.
func Find(e Evidence, now time.Time) (risks []health.Risk) {
	main, _ := e.Queue()
	subjects := []subject{{main, consumed, &e}}
	for _, q := range e.Plan.Waits {
		subjects = append(subjects, subject{e.Side(q), wait, &e})
	}
	// Wait queues for high priorities have the same risks as the others, unless a policy singles them out.
	for _, q := range e.Plan.HighWaits {
		plain := slices.IndexFunc(subjects, func(s subject) bool { return s.Name+".high" == q.Name })
		if high := e.Side(q); !slices.Equal(high.Policies, subjects[plain].Policies) {
			subjects = append(subjects, subject{high, wait, &e})
		}
	}
	if e.Plan.Dead != nil {
		subjects = append(subjects, subject{e.Side(*e.Plan.Dead), dead, &e})
	}
	for i := range subjects {
		risks = append(risks, subjects[i].policyRisks()...)
	}
	risks = slices.Concat(risks, e.ownRisks(&subjects[0]), e.refusedHighWaits(), e.observedRisks(now))
	for i := range risks {
		risks[i].Queue = e.Config.Qualify(risks[i].Queue)
	}
	slices.SortStableFunc(risks, func(a, b health.Risk) int { return rank(b) - rank(a) })
	return risks
}

func rank(r health.Risk) int {
	if r.Loses {
		return 1
	}
	return 0
}

// ownRisks are those of the consumed queue that no single key of a policy explains.
func (e *Evidence) ownRisks(q *subject) (risks []health.Risk) {
	add := func(loses bool, effect, remedy string) {
		risks = append(risks, health.Risk{Queue: q.Name, Loses: loses, Effect: effect, Remedy: remedy})
	}
	if q.AutoDelete {
		add(true, "it is an auto-delete queue, so a shutdown or a lost connection of its last consumer deletes it with its messages",
			"have its owner declare it without auto-delete")
	}
	// Where the config asks for it, a warning of the config says so.
	if ms, set := q.Arguments["x-expires"].Int(); set && e.Config.Arguments["x-expires"] == nil {
		add(true, fmt.Sprintf("with x-expires: %d, the queue is deleted with its messages once the supervisor has been away for that long", ms),
			"have its owner declare it without x-expires")
	}
	argument := q.Arguments["x-delivery-limit"]
	if limit, set := argument.Int(); set && q.Type == definitions.Quorum && !q.HasDeadLetterExchange() && allowsNoReturn(q, argument) {
		add(true, fmt.Sprintf("with x-delivery-limit: %d, this broker drops a message at its first return, as at any restart", limit),
			"make the queue anew with x-delivery-limit: 2147483647, or give it a dead-letter exchange")
	}
	if e.Definitions != nil && !e.Config.HasDeadQueue() {
		if problem := e.deadLetterExchangeProblem(q); problem != "" {
			add(true, "dead_letter: reject discards its dead letters, since "+problem, "give it a dead-letter exchange that a queue is bound to, or set dead_letter: queue")
		}
	}
	if e.Found.Difference != nil {
		add(false, "it is consumed as it is, but differs from the config, and a restart would leave it refused: "+pool.Describe(e.Found.Difference), "")
	}
	return risks
}

// refusedHighWaits are no more than risks, since the ordinary wait queues stand in.
func (e *Evidence) refusedHighWaits() (risks []health.Risk) {
	for _, q := range e.Plan.HighWaits {
		if refusal := e.Found.Sides[q.Name].Refusal; refusal != nil {
			risks = append(risks, health.Risk{Queue: q.Name, Effect: "retries of high priority will not go ahead of the backlog: " + pool.Describe(refusal)})
		}
	}
	return risks
}

func (e *Evidence) deadLetterExchangeProblem(q *subject) string {
	exchange, set := q.Text("dead-letter-exchange")
	router := e.Definitions.Router
	switch {
	case !set:
		return "it has no dead-letter exchange"
	case router == nil, exchange == "", len(router.Reach(exchange, definitions.Pattern("#"))) > 0, slices.Contains(e.BoundByConfig, exchange):
		return ""
	case router.HasExchange(exchange):
		return fmt.Sprintf("nothing is bound to its dead-letter exchange %q", exchange)
	default:
		return fmt.Sprintf("its dead-letter exchange %q does not exist", exchange)
	}
}

// An early retry is reported for this long.
const earlyMemory = time.Hour

// observedRisks are the signs of a policy that AMQP gives. Where policies are checked, they say more.
func (e *Evidence) observedRisks(now time.Time) (risks []health.Risk) {
	if e.Definitions != nil {
		return nil
	}
	remedy := shield(&subject{role: dead, evidence: e}, nil)
	for _, q := range e.Plan.SideQueues() {
		if e.Found.Sides[q.Name].KeepsVanishing(now) {
			risks = append(risks, health.Risk{Queue: q.Name, Loses: true, Remedy: remedy,
				Effect: "it is deleted again and again with whatever it holds, probably by a policy with expires"})
		}
	}
	if !e.ReturnedEarly.IsZero() && now.Sub(e.ReturnedEarly) < earlyMemory {
		risks = append(risks, health.Risk{Queue: e.Config.Name, Remedy: remedy,
			Effect: "its retries come back early, probably by a policy with message-ttl or max-length, which may drop its dead letters too"})
	}
	return risks
}
