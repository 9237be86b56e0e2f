package pool

import (
	"errors"
	"math/rand/v2"
	"slices"
)

// Where there is no marker, two connections are asked about the same queues. If the counts agree,
// they are taken to lead to one cluster. Two clusters can agree too, but only if each queue has as
// many consumers on both, or the same backlog.

// At most this many queues are compared at a time.
const comparedQueues = 8

// inspection is the broker's last answer about a queue.
type inspection struct {
	queue  string
	counts Counts
}

// compareQueues returns nil if conn seems to lead where the members do.
func compareQueues(conn *Conn, members []*Conn) error {
	if len(members) == 0 {
		return nil
	}
	channels := inspectingChannels(members)
	err := compareEach(len(channels), func(i int) error {
		ch := channels[i]
		last := ch.inspected.Load()
		// The queue's last counts are tried first, so that a consumer's channel is seldom disturbed.
		theirs, err := steadyCounts(conn.inspect(last.queue))
		if err != nil || theirs.Consumers > 0 && theirs.Consumers == last.counts.Consumers {
			return err
		}
		return compareQueue(last.queue, ch.Inspect, conn.inspect)
	})
	// Before any queue has a consumer, the address is all that there is to go by.
	hasSameAddress := slices.ContainsFunc(members, func(member *Conn) bool { return member.address == conn.address })
	if errors.Is(err, ErrUnknownCluster) && hasSameAddress && !conn.isClosed() {
		return nil
	}
	return err
}

// inspectingChannels lists the channels on which a queue is probed. Asking there once more takes
// no other channel, and no permission that the user may lack.
func inspectingChannels(conns []*Conn) (channels []*Channel) {
	for _, conn := range conns {
		for _, ch := range conn.openChannels() {
			if ch.use == consuming && ch.inspected.Load() != nil && !ch.closing.Load() {
				channels = append(channels, ch)
			}
		}
	}
	return channels
}

// compareEach compares a sample of count queues. One that differs proves another cluster. If none
// differs, one that agrees is enough.
func compareEach(count int, compare func(i int) error) error {
	verdict := ErrUnknownCluster
	for _, i := range rand.Perm(count)[:min(count, comparedQueues)] {
		switch err := compare(i); {
		case errors.Is(err, ErrOtherCluster):
			return err
		case err == nil:
			verdict = nil
		}
	}
	return verdict
}

// compareQueue asks two connections in turn. Counts change, so a difference is believed only if
// it shows twice while our own answer stands still.
func compareQueue(queue string, inspectOurs, inspectTheirs func(string) (Counts, error)) error {
	ours, err := steadyCounts(inspectOurs(queue))
	if err != nil {
		return err
	}
	for range 2 {
		theirs, err := steadyCounts(inspectTheirs(queue))
		if err != nil {
			return err
		}
		if theirs == ours {
			if ours.Consumers > 0 || ours.Ready > 0 {
				return nil
			}
			return ErrUnknownCluster
		}
		if again, err := steadyCounts(inspectOurs(queue)); err != nil || again != ours {
			return ErrUnknownCluster
		}
	}
	return ErrOtherCluster
}

// steadyCounts makes counts comparable. A missing queue is an answer like any other, and the backlog
// of a queue with consumers is left out, since it keeps changing.
func steadyCounts(counts Counts, err error) (Counts, error) {
	switch {
	case IsAbsent(err):
		return Counts{Ready: -1, Consumers: -1}, nil
	case counts.Consumers > 0:
		return Counts{Consumers: counts.Consumers}, err
	default:
		return counts, err
	}
}

func (c *Conn) inspect(queue string) (counts Counts, err error) {
	err = c.WithSpare(func(spare *Spare) (err error) {
		counts, err = spare.Inspect(queue)
		return err
	})
	return counts, err
}
