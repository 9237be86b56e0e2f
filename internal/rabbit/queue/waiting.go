package queue

import (
	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
)

// waitingByDelay counts the messages in the wait queues of each delay, with those that are due and have yet to be taken back.
func (s *Connector) waitingByDelay() (parts []health.WaitingFor) {
	for i, delay := range s.settings.WaitDelays() {
		part := health.WaitingFor{Delay: config.InLargestUnit(delay)}
		for _, name := range s.planned.Waits[i].WithHigh() {
			part.Messages += s.found.Sides[name].Ready()
			if s.reading != nil {
				part.Messages += s.reading.Returning[name]
			}
		}
		parts = append(parts, part)
	}
	return parts
}
