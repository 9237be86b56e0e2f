package publish

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/clock"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

const (
	// Requests can ask for a new try this often. Each one that fails is a line in the broker's log.
	shortestTryInterval = 100 * time.Millisecond
	// A new target waits this long for the queues that start with it, so that its first messages find their bindings.
	setUpTimeout = 2 * time.Second
	// A request waits this long for a way to the broker.
	wayTimeout = time.Second
	// A channel on which a message was nacked or went unconfirmed is replaced once it is this old. On RabbitMQ 3,
	// a quorum queue that was full under a policy goes on refusing the same channel after that policy is removed.
	suspectChannelLifetime = 5 * time.Second
)

// link keeps a channel ready for one target, and knows why if there is none. It tries the destination before
// it offers a channel, since a refusal there would leave it unknown what became of the other messages on it.
type link struct {
	name        string
	to          destination
	connections *pool.Pool
	service     *Service
	log         *slog.Logger

	// toDeclare is nil unless the exchange is left to this target to declare.
	toDeclare atomic.Pointer[topology.Exchange]

	way      atomic.Pointer[way]
	tryAgain chan struct{}
	retiring sync.WaitGroup
}

// way is what a link has found in one try. It is replaced, never changed.
type way struct {
	state    health.State
	reason   string
	since    time.Time // of the state
	foundAt  time.Time // when the try began
	isTried  bool
	outlet   *pool.Outlet
	channel  *channel // nil unless messages can be sent
	replaced chan struct{}
}

// channel is an open channel, and what the requests on it have seen.
type channel struct {
	*pool.OutletChannel
	openedAt  time.Time
	isSuspect atomic.Bool
	// hasConfirmed says that a message has gone through since the last try.
	hasConfirmed atomic.Bool
	// users is held for reading by each request on the channel, and for writing to close it.
	users sync.RWMutex
}

func newLink(name string, to destination, connections *pool.Pool, service *Service) *link {
	l := &link{
		name: name, to: to, connections: connections, service: service,
		log: connections.Log().With("target", name), tryAgain: make(chan struct{}, 1),
	}
	l.way.Store(&way{state: health.Connecting, reason: "not connected yet", since: time.Now(), replaced: make(chan struct{})})
	return l
}

// run returns once ctx has ended and the connections are closed.
func (l *link) run(ctx context.Context) {
	defer l.retiring.Wait()
	pause := pool.NewBackOff(50*time.Millisecond, 2*time.Second)
	for ctx.Err() == nil {
		outlet, err := l.connections.DialOutlet(ctx, l.name)
		if err == nil {
			opened := time.Now()
			l.awaitSetUp(ctx)
			l.serve(ctx, outlet)
			if time.Since(opened) >= pause.MaxInterval {
				pause.Reset()
				continue
			}
		} else if ctx.Err() == nil {
			l.offer(&way{state: health.Connecting, reason: "cannot connect to the broker: " + pool.Describe(err)})
		}
		clock.Sleep(ctx, pause.NextBackOff())
	}
}

func (l *link) awaitSetUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	for ctx.Err() == nil && !l.way.Load().isTried && l.service.IsSettingUp(l.to.vhost) {
		clock.Sleep(ctx, shortestTryInterval/2)
	}
}

// serve tries the destination again and again, for as long as the outlet is of use.
func (l *link) serve(ctx context.Context, outlet *pool.Outlet) {
	stopClosing := context.AfterFunc(ctx, outlet.Close) // ends a call that hangs
	var current *channel
	for ctx.Err() == nil && outlet.Err() == nil && !outlet.IsOutdated() {
		next := l.try(ctx, outlet, current)
		if ctx.Err() != nil || outlet.Err() != nil {
			break
		}
		l.offer(next)
		if current != nil && next.channel != current {
			l.retire(current, current.Close)
		}
		current = next.channel
		l.awaitNextTry(ctx, next)
	}
	if err := outlet.Err(); err != nil && ctx.Err() == nil {
		l.offer(&way{state: health.Connecting, reason: "connection lost: " + pool.Describe(err)})
	}
	l.retire(current, func() {
		stopClosing()
		outlet.Close()
	})
}

// try keeps current, which may be nil, if nothing speaks against it.
func (l *link) try(ctx context.Context, outlet *pool.Outlet, current *channel) *way {
	found := &way{outlet: outlet, foundAt: time.Now()}
	var err error
	// A confirm proves as much as a try, whose reply might wait too long behind a stream of messages.
	if current.isWornOut() || !current.hasConfirmed.Swap(false) || outlet.Alarm() != "" {
		err = l.tryDestination(ctx, outlet)
	}
	if err == nil && current.isWornOut() {
		current, err = openChannel(outlet)
	}
	switch {
	case errors.Is(err, pool.ErrAlarm):
		found.state = health.Blocked
		found.reason = describeAlarm(outlet)
	case err != nil:
		found.state = health.Refused
		found.reason = pool.Describe(err)
	case outlet.IsAhead():
		found.state = health.Moving
		found.reason = "messages go to the cluster that the broker's address now leads to, and wait there until the queues have moved"
		found.channel = current
	default:
		found.state = health.Publishing
		found.reason = "the broker takes messages"
		found.channel = current
	}
	return found
}

func (l *link) tryDestination(ctx context.Context, outlet *pool.Outlet) error {
	err := outlet.Try(ctx, l.to.exchange, l.to.queue)
	exchange := l.toDeclare.Load()
	if exchange == nil || pool.Code(err) != amqp.NotFound {
		return err
	}
	if err := outlet.WithSpare(func(spare *pool.Spare) error { return exchange.Apply(spare) }); err != nil {
		return err
	}
	return outlet.Try(ctx, l.to.exchange, l.to.queue)
}

func describeAlarm(outlet *pool.Outlet) string {
	if alarm := outlet.Alarm(); alarm != "" {
		return pool.ErrAlarm.Error() + ": " + alarm
	}
	return pool.ErrAlarm.Error()
}

func openChannel(outlet *pool.Outlet) (*channel, error) {
	opened, err := outlet.OpenChannel()
	if err != nil {
		return nil, err
	}
	return &channel{OutletChannel: opened, openedAt: time.Now()}, nil
}

func (c *channel) isWornOut() bool {
	return c == nil || c.IsClosed() || c.isSuspect.Load() && time.Since(c.openedAt) >= suspectChannelLifetime
}

// retire calls end once the requests on a channel, which may be nil, have their answers. No more can begin.
func (l *link) retire(ch *channel, end func()) {
	l.retiring.Go(func() {
		if ch != nil {
			ch.users.Lock() // for good
		}
		end()
	})
}

func (l *link) awaitNextTry(ctx context.Context, last *way) {
	var channelEnded <-chan struct{}
	if last.channel != nil {
		channelEnded = last.channel.Ended()
	}
	select {
	case <-ctx.Done():
	case <-last.outlet.Done():
	case <-channelEnded:
	case <-time.After(l.service.Health().ProbeInterval):
	case <-l.tryAgain:
		clock.Sleep(ctx, time.Until(last.foundAt.Add(shortestTryInterval)))
	}
}

// offer makes next the way that requests and health see.
func (l *link) offer(next *way) {
	last := l.way.Load()
	next.isTried = true
	next.replaced = make(chan struct{})
	next.since = time.Now()
	if next.state == last.state {
		next.since = last.since
	}
	l.way.Store(next)
	close(last.replaced)
	if next.state == last.state && last.isTried {
		return
	}
	write := l.log.Warn
	if next.state == health.Publishing {
		write = l.log.Info
	}
	// A log that nobody reads must not keep the link from reconnecting.
	go write("publish target is "+string(next.state), "was", string(last.state), "reason", next.reason)
}

func (l *link) askForTry() {
	select {
	case l.tryAgain <- struct{}{}:
	default:
	}
}

// use returns a way with a channel, which the caller gives back with way.release, or else why there is none.
// A refusal is believed only if it is newer than the request, so an exchange can be used as soon as it exists.
func (l *link) use() (*way, error) {
	began := time.Now()
	for {
		w := l.way.Load()
		switch {
		case w.channel != nil && !w.channel.IsClosed() && w.channel.users.TryRLock():
			return w, nil
		case w.state == health.Connecting && w.isTried:
			return nil, errors.New(w.reason)
		case w.state == health.Blocked && w.outlet.Alarm() != "":
			return nil, errors.New(w.reason)
		case w.state == health.Refused && w.foundAt.After(began):
			return nil, errors.New(w.reason)
		}
		l.askForTry()
		select {
		case <-w.replaced:
		case <-time.After(time.Until(began.Add(wayTimeout))):
			return nil, errors.New("no channel to the broker is open yet")
		}
	}
}

func (w *way) release() { w.channel.users.RUnlock() }
