package topology

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
)

// RosterQueue is the empty queue on which replicas divide total_rate_limit. Like a wait queue, it
// is a quorum queue where the broker has those, so that it outlives a node.
func RosterQueue(q *config.Queue) Queue {
	classic := amqp.Table{typeArgument: config.TypeClassic}
	quorum := amqp.Table{typeArgument: config.TypeQuorum}
	return sideQueue(q.Retry.QueueType, rosterRole, q.Roster(), []amqp.Table{classic}, []amqp.Table{quorum})
}

// ApplySide declares a side queue, or takes it as it is if it has its OtherArguments.
func (q Queue) ApplySide(ch Declarer) error {
	_, err := new(Side).declare(ch, q)
	return q.ExplainSide(err)
}

// ExplainSide adds the name of a side queue to an error about it, and what an operator can do.
func (q Queue) ExplainSide(err error) error { return explain(err, "queue", q.Name, sideHints) }
