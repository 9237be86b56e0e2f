package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
)

// CompareURLs returns ErrOtherCluster if two addresses of the URLs lead to different clusters, and
// ErrUnknownCluster if that cannot be told. It passes over those that take no connection. The
// queues are compared where the user may not publish.
func (p *Pool) CompareURLs(ctx context.Context, queues []string) error {
	name := p.connectionName("comparing clusters")
	tried := map[string]bool{}
	dialNext := func() *Conn {
		conn, err := p.dial(ctx, name, forJob, tried)
		if err == nil {
			tried[conn.address] = true
		}
		return conn
	}
	first := dialNext()
	if first == nil {
		return nil
	}
	defer first.Close()
	var unknown error
	for other := dialNext(); other != nil; other = dialNext() {
		err := p.checkSeesPublisher(other, first)
		if errors.Is(err, ErrCannotAsk) {
			err = compareEach(len(queues), func(i int) error { return compareQueue(queues[i], first.inspect, other.inspect) })
		}
		other.Close()
		if errors.Is(err, ErrOtherCluster) {
			return fmt.Errorf("%s %w as %s", other.address, ErrOtherCluster, first.address)
		}
		if err != nil {
			unknown = cmp.Or(unknown, fmt.Errorf("%s %w as %s", other.address, ErrUnknownCluster, first.address))
		}
	}
	return unknown
}
