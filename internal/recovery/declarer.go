package recovery

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/topology"
)

// notingDeclarer tells the settler of each wait or dead queue that it may have made.
type notingDeclarer struct {
	topology.Declarer
	queue *queue
}

func (q *queue) noting(ch topology.Declarer) topology.Declarer { return notingDeclarer{ch, q} }

func (d notingDeclarer) DeclareQueue(name string, arguments amqp.Table) (pool.Counts, error) {
	if name == d.queue.name {
		return d.Declarer.DeclareQueue(name, arguments) // a copy there is as safe as its original
	}
	// A copy can reach the new queue before the answer reaches us.
	d.queue.Copies.NoteDeclared(name, arguments)
	defer d.queue.Copies.NoteDeclared(name, arguments)
	return d.Declarer.DeclareQueue(name, arguments)
}
