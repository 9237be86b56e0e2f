package pool

import (
	"context"
	"errors"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/rabbit/errtext"
)

// An outlet has one channel to publish on, and one for Try.
const channelsOfOutlet = 2

// Outlet is a connection for the messages of one publish target. The broker slows or blocks a
// publishing connection whole, so a target shares none with another, or with copies.
type Outlet struct {
	*Conn
	era era

	trialMu sync.Mutex
	trial   *Channel // in a transaction that is never committed
	tried   map[route]trialResult
}

// trialResult is the latest Try of one route. It answers all who had asked before it began.
type trialResult struct {
	began time.Time
	err   error
}

// era is a time in which new messages belong on one and the same cluster.
type era struct {
	generation int
	isMoving   bool
}

func (p *Pool) era() era { return era{p.Generation(), !p.Status().MovingSince.IsZero()} }

// DialOutlet opens an outlet, which the caller closes. It leads to the cluster of the consumers, except
// during a move: the old cluster would never drain while the process itself fed it.
func (p *Pool) DialOutlet(ctx context.Context, target string) (*Outlet, error) {
	if err := p.awaitOwnConnections(ctx); err != nil {
		return nil, err
	}
	outlet := &Outlet{era: p.era()}
	name := p.connectionName("publishing for " + target)
	var err error
	if outlet.era.isMoving {
		outlet.Conn, err = p.dial(ctx, name, forJob, nil)
	} else {
		outlet.Conn, err = p.dialCluster(ctx, name, forJob)
	}
	if err != nil {
		return nil, err
	}
	outlet.spare.close()
	outlet.isOutlet.Store(true)
	return outlet, nil
}

// awaitOwnConnections lets consumers and copies connect first, in case the broker limits connections.
// It starts both even where there is no queue, since they are what notices an outage or a move.
func (p *Pool) awaitOwnConnections(ctx context.Context) error {
	p.mu.Lock()
	if len(p.shared) == 0 {
		p.shared = append(p.shared, p.startSlot("consumers 1", forConsumers))
	}
	p.mu.Unlock()
	p.publisher.Connect()
	if p.Status().Connections == 0 {
		if _, err := p.first.current(ctx); err != nil {
			return err
		}
	}
	if err := p.awaitOtherVhosts(ctx); err != nil {
		return err
	}
	return p.awaitPublisher(ctx)
}

// outlets lists the connections of the open ones.
func (p *Pool) outlets() (conns []*Conn) {
	for _, conn := range p.openConns() {
		if conn.isOutlet.Load() {
			conns = append(conns, conn)
		}
	}
	return conns
}

// IsOutdated reports whether new messages may belong on another cluster by now.
func (o *Outlet) IsOutdated() bool { return o.era != o.pool.era() }

// IsAhead reports whether it leads to a cluster that the consumers have yet to move to.
func (o *Outlet) IsAhead() bool { return o.era.isMoving }

// Try finds out whether an exchange would take a message or, for the default exchange, whether
// a queue would. Nothing is routed. It makes the broker tell of an alarm, and then returns ErrAlarm.
func (o *Outlet) Try(ctx context.Context, exchange, queue string) error {
	if err := o.try(ctx, route{exchange, queue}); !errors.Is(err, ErrCannotAsk) {
		return err
	}
	return nil // to publish, the user need not be allowed to ask
}

// IsRunning reports whether the broker says that a queue is there and answers.
func (o *Outlet) IsRunning(ctx context.Context, queue string) bool {
	return o.try(ctx, route{key: queue}) == nil
}

func (o *Outlet) try(ctx context.Context, to route) error {
	if o.Alarm() != "" {
		return ErrAlarm
	}
	asked := time.Now()
	return o.unlessBlocked(ctx, 50*time.Millisecond, func() error { return o.tryAfter(asked, to) })
}

func (o *Outlet) tryAfter(asked time.Time, to route) error {
	o.trialMu.Lock()
	defer o.trialMu.Unlock()
	if last := o.tried[to]; last.began.After(asked) {
		return last.err
	}
	began := time.Now()
	err := o.openTrial()
	if err == nil {
		err = o.trial.tryRoute(to.exchange, to.key)
	}
	if o.tried == nil {
		o.tried = map[route]trialResult{}
	}
	o.tried[to] = trialResult{began, err}
	return err
}

func (o *Outlet) openTrial() error {
	if o.trial != nil && !o.trial.IsClosed() {
		return nil
	}
	ch, err := o.openWithinLimit(serving)
	if err != nil {
		return err
	}
	o.trial = ch
	return ch.call("tx.select", callTimeout, ch.raw.Tx)
}

// tryRoute takes a channel that is in a transaction.
func (c *Channel) tryRoute(exchange, queue string) error {
	err := c.call("tx.rollback", callTimeout, func() error {
		if err := c.raw.Publish(exchange, "", false, false, amqp.Publishing{}); err != nil {
			return err
		}
		return c.raw.TxRollback()
	})
	if errors.Is(err, amqp.ErrClosed) {
		if exception := <-c.closes; exception != nil {
			err = exception
		}
	}
	if errtext.IsRefusedTopic(err, "") {
		return nil // the exchange is there, and other keys may be allowed
	}
	if err != nil || queue == "" {
		return err
	}
	if _, err := c.Inspect(queue); Code(err) != amqp.AccessRefused {
		return err
	}
	return ErrCannotAsk
}
