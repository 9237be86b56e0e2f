package queue

import (
	"cmp"
	"slices"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/ops/risk"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/definitions"
	"amqp-supervisor/internal/rabbit/topology"
)

// noteFound takes what a set-up or a reconciliation has found.
func (s *Connector) noteFound(found topology.Found) {
	s.found = found
	s.depths = &found.Depths
	if refusal := cmp.Or(s.fatalRefusal, found.Refusal()); refusal != nil {
		s.link.Refused = s.link.Refused.Continue(time.Now(), "still consuming, but the topology cannot be restored: "+pool.Describe(refusal))
	} else {
		s.link.Refused = health.Condition{}
	}
}

// noteAccepted keeps a plan that has been declared, unless the broker has refused a part of it.
func (s *Connector) noteAccepted(plan *topology.Plan) {
	if s.found.Refusal() == nil {
		s.lastAccepted = plan
	}
}

func (s *Connector) assessIfNewReading() {
	if s.broker.Management.Status(s.vhostName).Latest != s.reading {
		s.assess()
	}
}

// assess works out the queue's traits and risks anew, from what declares have shown and what the management API says.
func (s *Connector) assess() {
	now := time.Now()
	evidence := risk.Evidence{
		Knowledge: topology.Knowledge{Plan: s.plan(), Found: &s.found},
		Config:    s.settings.Queue, VHost: s.vhostName, ReturnedEarly: s.engine.Flow().ReturnedEarly,
	}
	s.reading = s.broker.Management.Status(s.vhostName).Latest
	s.link.Returning = 0
	if s.reading != nil {
		evidence.Definitions = s.reading.Definitions
		for _, wait := range slices.Concat(s.planned.Waits, s.planned.HighWaits) {
			s.link.Returning += s.reading.Returning[wait.Name]
		}
	}
	evidence.Routes = func() *definitions.Router { return s.broker.routes.Load().in(s.vhostName, evidence.Definitions) }

	traits := evidence.Traits(now)
	s.setTraits(traits)
	s.link.RefusesRetries = traits.RefusesWhenFull() && !traits.NoWaitQueues && len(s.planned.Waits) > 0
	s.link.SingleActive = traits.SingleActive
	s.link.Unfair = ""
	if traits.WhyNoLanes != "" {
		s.link.Unfair = "fair_by reaches only as far as the prefetch: " + traits.WhyNoLanes
	}
	s.link.Difference = ""
	if s.found.Difference != nil {
		s.link.Difference = "it differs from the config: " + pool.Describe(s.found.Difference)
	}
	s.setRisks(risk.Find(evidence, now))
}

// setTraits works out their Full, and applies them.
func (s *Connector) setTraits(traits topology.Traits) {
	traits.Full = false
	if ready := s.link.Backlog; ready != nil && traits.DropsHead && traits.MaxLength != topology.NoLimit {
		// The count is a moment old, so a tenth is kept in hand.
		messages := *ready + s.engine.Flow().Unacked + s.found.Depths.Waiting
		traits.Full = int64(messages) >= traits.MaxLength-traits.MaxLength/10
	}
	s.link.Overflows = traits.Full
	s.link.MessageTTL = traits.MessageTTL
	s.stalls.SingleActive = traits.SingleActive
	s.stalls.Classic = traits.Type == config.TypeClassic
	if traits != *s.traits() {
		s.subscriber.setTraits(traits)
	}
}

func (s *Connector) setRisks(risks []health.Risk) {
	for _, r := range risks {
		if slices.Contains(s.risks, r) {
			continue
		}
		if !s.broker.riskLogs.Allow() {
			s.broker.moreRisks.Do(func() { s.broker.Log.Warn("more risks are not logged; `supervisor status` lists all") })
			break
		}
		if r.Loses {
			s.loop.Log.Error("risk on the broker: messages can be lost", "risk", r.String(), "remedy", r.Remedy)
		} else {
			s.loop.Log.Warn("risk on the broker", "risk", r.String(), "remedy", r.Remedy)
		}
	}
	if len(risks) == 0 && len(s.risks) > 0 && s.broker.riskLogs.Allow() {
		s.loop.Log.Info("no risk on the broker remains")
	}
	s.risks = risks
}
