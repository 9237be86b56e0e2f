package queue

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

// notingDeclarer tells the settler of each wait or dead queue that it may have made. A quorum
// queue that is only seconds old does not outlive a crash, so the settler delays the acks of copies in it.
type notingDeclarer struct {
	topology.Declarer
	connector *Connector
	found     map[string]bool // by Inspect, so that a declare does not make them
}

func (s *Connector) noting(ch topology.Declarer) topology.Declarer {
	return notingDeclarer{ch, s, map[string]bool{}}
}

func (d notingDeclarer) Inspect(name string) (pool.Counts, error) {
	counts, err := d.Declarer.Inspect(name)
	d.found[name] = err == nil
	return counts, err
}

func (d notingDeclarer) DeclareQueue(name string, arguments amqp.Table) (pool.Counts, error) {
	// A copy in the consumed queue is as safe as its original.
	if name == d.connector.name || d.found[name] {
		return d.Declarer.DeclareQueue(name, arguments)
	}
	// A copy can reach the new queue before the answer reaches us.
	d.connector.settler.NoteDeclared(name, arguments)
	defer d.connector.settler.NoteDeclared(name, arguments)
	return d.Declarer.DeclareQueue(name, arguments)
}
