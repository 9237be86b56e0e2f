package metrics

import "amqp-supervisor/internal/observe/health"

var (
	delayedWaiting  = describe("publish_delayed_messages", "Delayed messages that have not been released; absent while unknown.", "target")
	delayedDue      = describe("publish_delayed_due_messages", "Those of them that are ready in the due queue.", "target")
	delayedDead     = describe("publish_delayed_dead_messages", "Delayed messages that could not be released, in the dead queue.", "target")
	delayedReleased = describe("publish_delayed_released_total", "Delayed messages that this process has released.", "target")
	delayedLate     = describe("publish_delayed_late_total", "Those of them that were more than 2 s late.", "target")
	delayedRisks    = describe("publish_delayed_risks",
		"Settings on the broker that can lose the target's delayed messages, or else make them late.", "target", "loses_messages")
)

func (s scrape) delayed(target string, d *health.DelayReport) {
	s.gaugeIfKnown(delayedWaiting, d.Waiting, target)
	s.gaugeIfKnown(delayedDue, d.Due, target)
	s.gaugeIfKnown(delayedDead, d.Dead, target)
	s.counter(delayedReleased, d.Released, target)
	s.counter(delayedLate, d.Late, target)
	s.riskCounts(delayedRisks, d.Risks, target)
}
