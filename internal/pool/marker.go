package pool

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A marker is the direct reply-to address of a consumer on one of the publisher's channels. A
// passive declare of that name succeeds on every node of the same cluster, and nowhere else.
// Asking takes no permission, and works during an alarm. Making one takes only the publisher's
// permission, and leaves nothing behind that an export of definitions could carry to another cluster.

const directReplyQueue = "amq.rabbitmq.reply-to"

// RabbitMQ 4.2 closes the connection (541) that asks for a marker while a limit on queues is
// reached. Queues' counts are then compared instead, for this long.
const markerPause = 10 * time.Minute

var errMarkersPaused = errors.New("the broker closes a connection that asks for a direct reply-to address")

// pauseMarkersOn takes the result of asking for a marker.
func (p *Pool) pauseMarkersOn(err error) error {
	if Code(err) != amqp.InternalError {
		return err
	}
	p.markersPausedAt.Store(new(time.Now()))
	return errMarkersPaused
}

func (p *Pool) areMarkersPaused() bool {
	since := p.markersPausedAt.Load()
	return since != nil && time.Since(*since) < markerPause
}

// marker returns the channel that has conn's marker, and makes that if need be.
// It returns ErrCannotAsk where the user or the broker allows none.
func (p *Publisher) marker(conn *Conn) (*publishChannel, error) {
	if conn.allowsNoMarker.Load() || !conn.isRabbitMQ() || p.pool.areMarkersPaused() {
		return nil, ErrCannotAsk
	}
	if ch := p.markedChannel(conn); ch != nil {
		return ch, nil
	}
	ch, err := p.borrow(conn, route{})
	if err != nil {
		return nil, err
	}
	defer p.giveBack(ch)
	err = ch.mark()
	if errors.Is(err, ErrCannotAsk) {
		conn.allowsNoMarker.Store(true)
	} else if err != nil {
		ch.opened.Load().Close() // a channel takes only one such consumer
	}
	return ch, err
}

func (p *Publisher) markedChannel(conn *Conn) *publishChannel {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, ch := range p.channels {
		if ch.conn == conn && ch.marker.Load() != nil && !ch.hasEnded() {
			return ch
		}
	}
	return nil
}

// makeMarker learns the consumer's address, which the broker writes only into a message that is
// published on its channel. So it publishes one that no queue takes, and reads the return. The
// message is empty, since an alarm lets a connection's first one through only if it has no body.
func (c *publishChannel) makeMarker() error {
	ch := c.opened.Load()
	p := c.conn.pool
	tag := p.tag("cluster", fmt.Sprintf("%d-marker", p.tags.Add(1)))
	// If asking costs a connection, it should be this one and not a consumer's.
	_, err := ch.Inspect(directReplyQueue)
	err = p.pauseMarkersOn(err)
	if err == nil {
		err = ch.call("basic.consume", callTimeout, func() error {
			_, err := ch.raw.Consume(directReplyQueue, tag, true, false, false, false, nil)
			return err
		})
	}
	if err == nil {
		err = c.publish(context.Background(), &Publication{Message: amqp.Publishing{ReplyTo: directReplyQueue}})
	}
	if err != nil && !errors.Is(err, ErrUnroutable) && !IsRefusal(err) {
		return err
	}
	address := ch.returns.replyAddress()
	if !strings.HasPrefix(address, DirectReplyPrefix) {
		return ErrCannotAsk
	}
	c.marker.Store(&address)
	return nil
}

// seesMarker returns nil or ErrOtherCluster, if the broker says which.
func (c *Conn) seesMarker(marked *publishChannel) error {
	name := *marked.marker.Load()
	return c.WithSpare(func(spare *Spare) error {
		if !spare.CanRefuse(name) {
			return ErrCannotAsk
		}
		_, err := spare.Inspect(name)
		switch {
		case Code(err) == amqp.NotFound:
			return ErrOtherCluster
		case Code(err) == amqp.AccessRefused:
			return ErrCannotAsk
		default:
			return err
		}
	})
}

// RabbitMQ 3 takes connections a moment before it counts itself as running. Until then nobody finds its markers.
const (
	bootPatience = 5 * time.Second
	bootPoll     = 100 * time.Millisecond
)

var errMarkerHidden = errors.New("the broker is still starting")

// confirmMarker returns nil if the marker can be found. One that has gone with its channel or
// its node is missing in its own cluster too.
func (c *publishChannel) confirmMarker() error {
	// Any reply shows that no alarm blocks the connection.
	err := c.conn.unlessBlocked(context.Background(), alarmCheckTime, func() error { return c.opened.Load().setPrefetch(0) })
	if errors.Is(err, ErrAlarm) && !c.hasEnded() {
		return nil
	}
	if err != nil {
		return err
	}
	for giveUp := time.Now().Add(bootPatience); time.Now().Before(giveUp); time.Sleep(bootPoll) {
		if err := c.conn.seesMarker(c); !errors.Is(err, ErrOtherCluster) {
			return err
		}
	}
	return errMarkerHidden
}

// lookForMarker is seesMarker, but believes a no only if it is repeated after the marker's own connection has found it.
func (p *Pool) lookForMarker(conn *Conn, marked *publishChannel) error {
	err := conn.seesMarker(marked)
	if errors.Is(err, ErrOtherCluster) {
		err = marked.confirmMarker()
		if err == nil {
			err = conn.seesMarker(marked)
		}
	}
	return p.pauseMarkersOn(err)
}

// checkSeesPublisher has a new connection look for the publisher's marker. That leaves the consumers' connections alone.
func (p *Pool) checkSeesPublisher(conn, publisher *Conn) error {
	var marked *publishChannel
	err := publisher.unlessBlocked(context.Background(), alarmCheckTime, func() (err error) {
		marked, err = p.publisher.marker(publisher)
		return err
	})
	if errors.Is(err, ErrAlarm) {
		publisher.closeAndWait() // it has lost its marker, and only a new connection can make one now
	}
	if err != nil {
		return err
	}
	return p.lookForMarker(conn, marked)
}

// checkMembersSeeMarker has every member look for the marker of a new publishing connection. The oldest
// decides which cluster is the pool's, and those that answer otherwise are closed.
func (p *Pool) checkMembersSeeMarker(conn *Conn, members []*Conn) error {
	if p.channelLimit.isKnown() {
		p.publisher.closeIdle(0, 0) // a channel on a borrowed connection has the publisher's room
	}
	marked, err := p.publisher.marker(conn)
	if err != nil {
		return err
	}
	var verdict error
	for i, member := range members {
		member.awaitUnblocked(conn.Done())
		answer := p.lookForMarker(member, marked)
		if answer != nil && !errors.Is(answer, ErrOtherCluster) {
			return answer
		}
		if i == 0 {
			verdict = answer
		} else if !errors.Is(answer, verdict) {
			p.log.Warn("closing a connection to another cluster", "url", p.cfg.URLs[member.node].String(), "address", member.address)
			member.closeAndWait()
		}
	}
	return verdict
}
