package recovery

import (
	"cmp"
	"slices"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/ops/risk"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/definitions"
	"amqp-supervisor/internal/rabbit/management"
	"amqp-supervisor/internal/rabbit/topology"
)

// knowledge is what the loop has learnt of its queue, beyond the config.
type knowledge struct {
	found   topology.Found
	reading *management.Reading // the one that traits rest on; nil where policies are not checked
	// proven is the last plan that the broker took whole. Its exchanges and bindings stand in
	// while those of a reload are fatal, which is to say that they close the connection.
	proven *topology.Plan
	fatal  error
	search search
}

func (l *loop) plan() *topology.Plan {
	plan := new(l.applied.plan)
	if l.fatal != nil {
		plan.Exchanges, plan.Bindings = l.proven.Exchanges, l.proven.Bindings
	}
	return plan
}

// adopt makes the latest settings the applied ones.
func (l *loop) adopt() {
	if latest := l.settings.Load(); latest != l.applied {
		l.applied, l.fatal = latest, nil
	}
}

// learn takes what a set-up or an upkeep has found.
func (l *loop) learn(found topology.Found) {
	l.found, l.known.depths = found, &found.Depths
	link := &l.known.link
	if refusal := cmp.Or(l.fatal, found.Refusal()); refusal != nil {
		link.Refused = link.Refused.Continue(time.Now(), "still consuming, but the topology cannot be restored: "+pool.Describe(refusal))
	} else {
		link.Refused = health.Condition{}
	}
}

func (l *loop) noteProven(plan *topology.Plan) {
	if l.found.Refusal() == nil {
		l.proven = plan
	}
}

// assessIfNews assesses anew after each reading of the management API.
func (l *loop) assessIfNews() {
	if l.supervisor.Management.Status(l.vhost).Latest != l.reading {
		l.assess()
	}
}

// assess works out the queue's traits and risks anew.
func (l *loop) assess() {
	now := time.Now()
	evidence := risk.Evidence{
		Knowledge: topology.Knowledge{Plan: l.plan(), Found: &l.found}, Config: l.applied.Queue, VHost: l.vhost,
		ReturnedEarly: l.Engine.Flow().ReturnedEarly,
	}
	l.known.link.Returning = 0
	if l.reading = l.supervisor.Management.Status(l.vhost).Latest; l.reading != nil {
		evidence.Definitions = l.reading.Definitions
		for _, wait := range slices.Concat(l.applied.plan.Waits, l.applied.plan.HighWaits) {
			l.known.link.Returning += l.reading.Returning[wait.Name]
		}
	}
	evidence.Routes = func() *definitions.Router {
		return l.supervisor.view.Load().routes.in(l.vhost, evidence.Definitions)
	}
	l.setTraits(evidence.Traits(now))
	l.known.link.RefusesRetries = l.known.traits.RefusesWhenFull() && !l.known.traits.NoWaitQueues && len(l.applied.plan.Waits) > 0
	l.known.link.SingleActive, l.known.link.Difference = l.known.traits.SingleActive, ""
	if l.found.Difference != nil {
		l.known.link.Difference = "it differs from the config: " + pool.Describe(l.found.Difference)
	}
	l.setRisks(risk.Find(evidence, now))
}

func (l *loop) setTraits(traits topology.Traits) {
	traits.Full = false
	if ready := l.known.link.Backlog; ready != nil && traits.DropsHead && traits.MaxLength != topology.NoLimit {
		// The count is a moment old, so a tenth is kept in hand.
		traits.Full = int64(*ready+l.Engine.Flow().Unacked+l.found.Depths.Waiting) >= traits.MaxLength-traits.MaxLength/10
	}
	l.watch.SingleActive, l.watch.Classic = traits.SingleActive, traits.Type == config.TypeClassic
	if traits != l.known.traits {
		l.known.traits = traits
		l.Engine.SetTraits(traits)
	}
}

func (l *loop) setRisks(risks []health.Risk) {
	for _, r := range risks {
		if slices.Contains(l.known.risks, r) {
			continue
		}
		if !l.supervisor.riskLogs.Allow() {
			l.supervisor.moreRisks.Do(func() { l.supervisor.Log.Warn("more risks are not logged; `supervisor status` lists all") })
			break
		}
		write, message := l.log.Warn, "risk on the broker"
		if r.Loses {
			write, message = l.log.Error, "risk on the broker: messages can be lost"
		}
		write(message, "risk", r.String(), "remedy", r.Remedy)
	}
	if len(risks) == 0 && len(l.known.risks) > 0 && l.supervisor.riskLogs.Allow() {
		l.log.Info("no risk on the broker remains")
	}
	l.known.risks = risks
}

// noteListing adds to a sample what the management API says of the session's consumer. A tag that
// it has never listed proves nothing: the list lags, and may leave out other users' consumers.
func (l *loop) noteListing(s *session, sample *health.Sample) {
	if l.reading == nil || l.reading.Consumers == nil {
		return
	}
	active, listed := l.reading.Consumers[s.tag]
	if listed {
		s.listedTag = s.tag
	}
	sample.Active, sample.Gone = active, !listed && s.listedTag == s.tag
}
