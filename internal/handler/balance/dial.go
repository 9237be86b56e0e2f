package balance

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"
)

// DialFrom waits this long for a connection before it goes on to the next instance.
const instanceDialTimeout = 2 * time.Second

// Instances gives a host to dial for each instance behind a name, in a fixed order. If there is
// only one, that is the name itself, so that net.Dialer chooses the IP family.
func Instances(ctx context.Context, host string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	ips, err := Resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	if len(ips) == 1 || len(ips) == 2 && ips[0].Is4() != ips[1].Is4() {
		return []string{host}, nil
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	hosts := make([]string, len(ips))
	for i, ip := range ips {
		hosts[i] = ip.String()
	}
	return hosts, nil
}

// DialFrom returns a dial function that tries a name's instances in turn. It starts at index first,
// modulo their number. A caller that passes its count of failures thus moves on from a bad instance.
func DialFrom(first int) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		name, port, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		hosts, err := Instances(ctx, name)
		for i := range hosts {
			var dialer net.Dialer
			if i < len(hosts)-1 {
				dialer.Timeout = instanceDialTimeout
			}
			host := hosts[(first+i)%len(hosts)]
			conn, err = dialer.DialContext(ctx, network, net.JoinHostPort(host, port))
			if err == nil {
				break
			}
		}
		return conn, err
	}
}
