package pool

import (
	"slices"
	"sync"
)

// role is what a connection is for.
type role uint8

const (
	forJob   role = iota // one command on dead letters, or the like
	forCheck             // finds out where the broker's address leads
	forConsumers
	forPublisher
	forDirectReplies
	forRosters
)

// isLasting is false for a connection that acks nothing against another's copies, and so need not
// be a member of the cluster.
func (r role) isLasting() bool { return r != forJob && r != forCheck }

// cluster is a pool's lasting connections, which all lead to one broker cluster. Otherwise a
// message could be acked on one cluster against a copy on another.
type cluster struct {
	mu         sync.Mutex
	members    []*Conn // oldest first, with some that have closed
	joins      int     // how many have ever joined
	generation int     // goes up when a connection joins with no other open, and so chooses the cluster
}

// membership is a cluster at one moment.
type membership struct {
	members    []*Conn
	joins      int
	generation int
}

func (c *cluster) current() membership {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.members = slices.DeleteFunc(c.members, (*Conn).isClosed)
	return membership{slices.Clone(c.members), c.joins, c.generation}
}

// join adds a connection, unless another has joined since it was compared with the members.
func (c *cluster) join(conn *Conn, compared membership) (joined bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.joins != compared.joins {
		return false
	}
	if len(compared.members) == 0 {
		c.generation++
	}
	c.joins++
	c.members = append(c.members, conn)
	return true
}

// hasChangedSince reports whether a member has come or gone.
func (c *cluster) hasChangedSince(was membership) bool {
	now := c.current()
	return now.joins != was.joins || len(now.members) != len(was.members)
}

// publisher returns the publisher's own connection, or nil if that is no member.
func (m membership) publisher() *Conn {
	for _, member := range m.members {
		if member.role == forPublisher {
			return member
		}
	}
	return nil
}

// Generation changes whenever the pool is free to choose a cluster anew. It is 0 with no connection.
func (p *Pool) Generation() int {
	now := p.cluster.current()
	if len(now.members) == 0 {
		return 0
	}
	return now.generation
}

// Reconnect closes the lasting connections together, so that the next ones go wherever the address leads.
func (p *Pool) Reconnect() {
	var closing sync.WaitGroup
	for _, member := range p.cluster.current().members {
		closing.Go(member.closeAndWait)
	}
	closing.Wait()
}
