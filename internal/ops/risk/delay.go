package risk

import (
	"slices"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/rabbit/definitions"
)

// FindForDelays is Find for a plan of topology.ForDelays. Of the wait queues that have the same
// policies it judges the longest, which every key harms that harms any.
func FindForDelays(e Evidence) (risks []health.Risk) {
	queues := []*queue{e.newQueue(e.Side(e.Plan.Queue), due), e.newQueue(e.Side(*e.Plan.Dead), delayDead)}
	var judged []*definitions.Policy
	for _, planned := range slices.Backward(e.Plan.Waits) {
		if settings := e.Side(planned); !slices.Equal(settings.Policies, judged) {
			judged = settings.Policies
			queues = append(queues, e.newQueue(settings, delayWait))
		}
	}
	for _, q := range queues {
		risks = append(risks, q.settingRisks()...)
	}
	return e.present(risks)
}
