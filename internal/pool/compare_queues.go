package pool

import (
	"errors"
	"math/rand/v2"
	"slices"
)

// With no marker, clusters are told apart by what they report of the same queues. Where two report
// the same, they pass for one. But then each queue has its consumers on both, or no backlog on either.

// So many queues are compared at a time, at the most.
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
		ch, last := channels[i], channels[i].inspected.Load()
		// Most often the queue's last probe serves, and its channel is left alone.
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
		conn.channelsMu.Lock()
		for _, ch := range conn.channels {
			if ch.use == consuming && ch.inspected.Load() != nil && !ch.closing.Load() && !ch.IsClosed() {
				channels = append(channels, ch)
			}
		}
		conn.channelsMu.Unlock()
	}
	return channels
}

// compareEach samples count queues. One that differs decides, and else one that is alike.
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

// steadyCounts makes a missing queue an answer, and drops a backlog that consumers keep changing.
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
