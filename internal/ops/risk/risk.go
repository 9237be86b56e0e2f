// Package risk finds the settings on a broker that can lose or delay a queue's messages, such as a
// policy with a TTL, and gives a remedy for each. [Find] applies the table in rules.go to the queue,
// its wait queues and its dead queue. The package has no clock, lock or I/O.
package risk

import (
	"fmt"
	"slices"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/definitions"
	"amqp-supervisor/internal/rabbit/topology"
)

// Evidence is all that is known of one queue of the config.
type Evidence struct {
	topology.Knowledge
	Config *config.Queue
	VHost  string
	// Routes gives topology.PlannedRoutes of the virtual host. It is called only for a queue with a dead-letter exchange.
	Routes func() *definitions.Router
	// ReturnedEarly is when a retry last came back before its time.
	ReturnedEarly time.Time
}

type role uint16

const (
	consumed role = 1 << iota
	wait
	ourDead
	ownersDead // the config's dead_queue
	lane
	position // of a stream's group
	// The queues of a publish target's delayed messages.
	due
	delayWait
	delayDead

	dead    = ourDead | ownersDead | delayDead
	delayed = due | delayWait | delayDead
)

// queue is one queue on the broker.
type queue struct {
	definitions.Settings
	role     role
	evidence *Evidence
	gap      *deadLetterGap // nil where a dead-letter exchange catches all that the broker removes
}

func (e *Evidence) newQueue(settings definitions.Settings, r role) *queue {
	q := &queue{Settings: settings, role: r, evidence: e}
	q.gap = q.findGap()
	return q
}

// queues lists those to be judged, the consumed queue first.
func (e *Evidence) queues() []*queue {
	main, _ := e.Queue()
	queues := []*queue{e.newQueue(main, consumed)}
	for _, q := range e.Plan.Waits {
		queues = append(queues, e.newQueue(e.Side(q), wait))
	}
	// Wait queues for high priorities have the same risks as the others, unless a policy singles them out.
	for _, planned := range e.Plan.HighWaits {
		plain := slices.IndexFunc(queues, func(q *queue) bool { return q.Name+".high" == planned.Name })
		if high := e.Side(planned); !slices.Equal(high.Policies, queues[plain].Policies) {
			queues = append(queues, e.newQueue(high, wait))
		}
	}
	// Likewise for the lanes. Without fair_by, only those count that are left from before.
	var judged []*definitions.Policy
	for _, planned := range e.Plan.Lanes {
		if settings := e.Side(planned); (e.Plan.SetsAside || e.Exists(planned)) && !slices.Equal(settings.Policies, judged) {
			judged = settings.Policies
			queues = append(queues, e.newQueue(settings, lane))
		}
	}
	// A queue that rejects makes its own dead queue only for letters that its exchange would drop.
	if q := e.Plan.Dead; q != nil && (!q.IsFallback() || e.Exists(*q) || queues[0].rejectRisk() != nil) {
		queues = append(queues, e.newQueue(e.Side(*q), ourDead))
	}
	if q := e.Plan.Position; q != nil {
		queues = append(queues, e.newQueue(e.Side(*q), position))
	}
	if q, known := e.OwnersDead(); known {
		queues = append(queues, e.newQueue(q, ownersDead))
	}
	return queues
}

// Find lists the risks to a queue, its wait queues and its dead queue. Those that can lose messages come first.
func Find(e Evidence, now time.Time) (risks []health.Risk) {
	if e.Config.LacksGroup() {
		return nil // it has no queues yet, and the rules do not fit a stream
	}
	queues := e.queues()
	for _, q := range queues {
		risks = slices.Concat(risks, q.settingRisks(), q.autoDeleteRisk())
	}
	risks = slices.Concat(risks, queues[0].rejectRisk(), queues[0].bypassRisk(), e.classicWaits(), e.refusals(), e.observedRisks(now))
	return e.present(risks)
}

// present names the queues as the config does, and puts the risks of loss first.
func (e *Evidence) present(risks []health.Risk) []health.Risk {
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

func (q *queue) autoDeleteRisk() []health.Risk {
	if !q.AutoDelete {
		return nil
	}
	return []health.Risk{{
		Queue: q.Name, Loses: true, Remedy: "have its owner declare it without auto-delete",
		Effect: "it is an auto-delete queue, so a shutdown or a lost connection of its last consumer deletes it with its messages",
	}}
}

// bypassRisk is for a limit of the consumed queue, which no longer sees a message that is set aside.
func (q *queue) bypassRisk() []health.Risk {
	_, hasTTL := q.Limit("message-ttl")
	if !q.evidence.Plan.SetsAside || !hasTTL && !q.IsBounded() {
		return nil
	}
	return []health.Risk{{
		Queue: q.Name, Effect: "its limit on age or length does not apply to what fair_by sets aside",
		Remedy: "to bound the lanes, give them a policy with max-length, which they take with reject-publish",
	}}
}

// classicWaits warns of classic wait queues. One that the config asks for does not count as losing
// messages, so it fails no check.
func (e *Evidence) classicWaits() (risks []health.Risk) {
	for _, planned := range e.Plan.Waits {
		isChosen := e.Config.Retry.QueueType == definitions.Classic
		if e.Side(planned).Type != definitions.Classic || !isChosen && !e.Exists(planned) {
			continue
		}
		r := health.Risk{
			Queue: planned.Name, Loses: true,
			Effect: "it is a classic wait queue, so a retry is lost if it is due while its queue is missing, full or being made anew",
			Remedy: fmt.Sprintf("rabbitmqctl delete_queue -p %s --if-empty %s", Quote(e.VHost), Quote(planned.Name)),
		}
		if isChosen {
			r.Loses = false
			r.Remedy = "if the broker has quorum queues, remove retry.queue_type: classic"
		}
		risks = append(risks, r)
	}
	return risks
}

// refusals lists the broker's refusals that do not stop the queue.
func (e *Evidence) refusals() (risks []health.Risk) {
	if difference := e.Found.Difference; difference != nil {
		risks = append(risks, health.Risk{
			Queue:  e.Config.Name,
			Effect: "it is consumed as it is, but differs from the config, and a restart would leave it refused: " + pool.Describe(difference),
		})
	}
	for _, q := range e.Plan.HighWaits {
		if refusal := e.Found.Sides[q.Name].Refusal; refusal != nil {
			risks = append(risks, health.Risk{Queue: q.Name, Effect: "retries of high priority will not go ahead of the backlog: " + pool.Describe(refusal)})
		}
	}
	return risks
}

// An early retry is reported for this long.
const earlyRetryLifetime = time.Hour

// observedRisks infers a harmful policy from its effects, where the policies themselves cannot be read.
func (e *Evidence) observedRisks(now time.Time) (risks []health.Risk) {
	if e.Definitions != nil {
		return nil
	}
	remedy := commandFor(overridingPolicy(&queue{role: ourDead, evidence: e}, nil))
	for _, q := range e.Plan.SideQueues() {
		if e.Found.Sides[q.Name].KeepsVanishing(now) {
			risks = append(risks, health.Risk{Queue: q.Name, Loses: true, Remedy: remedy,
				Effect: "it is deleted again and again with whatever it holds, probably by a policy with expires"})
		}
	}
	if !e.ReturnedEarly.IsZero() && now.Sub(e.ReturnedEarly) < earlyRetryLifetime {
		risks = append(risks, health.Risk{Queue: e.Config.Name, Remedy: remedy,
			Effect: "its retries come back early, probably by a policy with message-ttl or max-length, which may drop its dead letters too"})
	}
	return risks
}
