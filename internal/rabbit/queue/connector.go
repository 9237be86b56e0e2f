// Package queue is the source of messages for RabbitMQ queues. It is the one owner of what they do in their own
// way: delivery limits, auto-delete, single active consumers and the order of redeliveries.
//
// It has three layers:
//
//   - A Connector lasts as long as its queue is in the config. Package recovery opens it again and again.
//   - A session is its time on one connection: declare, subscribe, probe, and leave with care.
//   - A subscription is one consumer, and an engine.Source. It hands deliveries to the engine, and settles them as it says.
package queue

import (
	"sync"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/rabbit/management"
	"amqp-supervisor/internal/rabbit/queue/stall"
	"amqp-supervisor/internal/rabbit/settle"
	"amqp-supervisor/internal/rabbit/topology"
	"amqp-supervisor/internal/recovery"
)

// Connector implements recovery.Connector for one queue.
type Connector struct {
	name       string
	vhostName  string
	broker     *Broker
	loop       *recovery.Loop
	engine     *engine.Engine
	vhost      VHost
	settler    *settle.Settler
	subscriber *subscriber
	hasTurn    func() bool    // whether this process is the one to consume
	retiring   sync.WaitGroup // sessions that have ended, and are finishing their requests
	// recountDead says that a dead command has ended since the dead queue was counted.
	recountDead atomic.Bool

	// Only the loop's goroutine uses the rest.
	settings *recovery.Settings // the latest that it has adopted
	planned  topology.Plan      // for those settings
	lease    Lease
	// lastAccepted is the last plan that the broker took whole. Its exchanges and bindings stand in while
	// those of a reload make the broker close the connection, which is fatalRefusal.
	lastAccepted *topology.Plan
	fatalRefusal error

	found         topology.Found
	depths        *topology.Depths    // nil until they are counted
	reading       *management.Reading // the one that the traits rest on; nil where policies are not checked
	cannotInspect bool                // this user may consume the queue, but not ask about it
	link          health.Link
	risks         []health.Risk

	stalls       stall.Watch
	progress     health.Progress
	lastConsumer lastConsumer
	placeholder  placeholder
	search       waitQueueSearch
}

func newConnector(broker *Broker, loop *recovery.Loop) *Connector {
	settings := loop.Settings()
	s := &Connector{name: settings.WorkQueue(), vhostName: settings.VHost, broker: broker, loop: loop, engine: loop.Engine}
	s.hasTurn = func() bool { return true }
	s.vhost = broker.Connections.Open(s.vhostName)
	s.settler = settle.New(s.vhost.NewPublisher(), loop.Meter, loop.Log)
	s.subscriber = newSubscriber(s.engine, s.settler, loop.Log)
	s.link.Connecting = health.Condition{Since: time.Now(), Reason: "starting"}
	s.adoptSettings()
	s.lease = s.vhost.Lease(s.name)
	return s
}

// adoptSettings takes up the latest settings.
func (s *Connector) adoptSettings() {
	latest := s.loop.Settings()
	if latest == s.settings {
		return
	}
	s.settings = latest
	s.planned = topology.For(latest.Queue, latest.Exchanges)
	s.fatalRefusal = nil
	if s.planned.Publishes {
		s.vhost.ConnectPublisher()
	}
}

// plan returns a copy of what is to be declared now.
func (s *Connector) plan() *topology.Plan {
	plan := s.planned
	if s.fatalRefusal != nil {
		plan.Exchanges = s.lastAccepted.Exchanges
		plan.Bindings = s.lastAccepted.Bindings
	}
	return &plan
}

func (s *Connector) traits() *topology.Traits { return s.subscriber.traits.Load() }

// Open implements recovery.Connector.
func (s *Connector) Open() (recovery.Session, error) {
	if s.lastConsumer.leftAt.IsZero() {
		s.lastConsumer.leftAt = s.loop.PredecessorEnded()
	}
	s.renewPlaceholder()
	session := &session{Connector: s, ended: make(chan struct{})}
	if err := session.open(); err != nil {
		session.Close(err)
		return nil, err
	}
	return session, nil
}

// UpdateState implements recovery.Connector.
func (s *Connector) UpdateState() recovery.State {
	s.progress.SettledAt(s.engine.Flow().LastSettled)
	state := recovery.State{Link: s.link, Risks: s.risks}
	state.Link.Stall = s.stalls.Stall()
	state.Link.Standby = s.stalls.Standby()
	state.Link.NoProgress = s.progress.Stall()
	if s.depths == nil {
		return state
	}
	state.Link.Waiting = s.depths.Waiting
	state.Link.SetAside = s.depths.SetAside
	if ready := s.link.Backlog; ready != nil {
		state.Link.Backlog = new(*ready + s.depths.SetAside)
	}
	if len(s.planned.Waits) > 0 {
		state.Waiting = new(s.depths.Waiting + s.link.Returning)
		state.WaitingByDelay = s.waitingByDelay()
	}
	if s.planned.Dead != nil {
		state.Dead = new(s.depths.Dead)
	}
	return state
}

// Obstacles implements recovery.Connector.
func (s *Connector) Obstacles() recovery.Obstacles {
	connections := s.vhost.Status()
	return recovery.Obstacles{
		Moving:  health.Condition{Since: connections.MovingSince, Reason: connections.MovingReason},
		Blocked: s.settler.Blocked(),
	}
}

// Close implements recovery.Connector.
func (s *Connector) Close() {
	s.loop.Work(s.retiring.Wait)
	s.dropPlaceholder()
	s.lease.Release()
	s.vhost.Release()
	s.broker.forget(s)
}
