package balance

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"
)

const (
	lookupInterval       = 5 * time.Second
	outageLookupInterval = time.Second // while every address has failed
	lookupTimeout        = 5 * time.Second
	// A request waits no longer than this for a lookup if there is an earlier result. Its deadline is extended by that time.
	refreshLookupTimeout = failoverTime
)

// Lookup gives a name's addresses: at least one, each once, and the preferred first.
// If the name has none, the error is a net.DNSError with IsNotFound.
type Lookup func(ctx context.Context, host string) ([]netip.Addr, error)

// Resolve is the Lookup of the system's resolver.
func Resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	var ips []netip.Addr
	for _, ip := range found {
		ip = ip.Unmap()
		if !slices.Contains(ips, ip) {
			ips = append(ips, ip)
		}
	}
	if err == nil && len(ips) == 0 {
		err = notFound(host)
	}
	return ips, err
}

// refresh starts a lookup in the background if the last is older than age. The caller holds b.mu.
func (b *Balancer) refresh(age time.Duration, now time.Time) {
	if now.Sub(b.lookedUp) < age || b.lookingUp || b.ctx.Err() != nil {
		return
	}
	b.lookedUp = now
	b.lookingUp = true
	go func() {
		_ = b.lookUp(b.ctx, lookupTimeout) // the next request reports it, if it leaves no address
		b.mu.Lock()
		defer b.mu.Unlock()
		b.lookingUp = false
	}()
}

// lookUp keeps the last addresses if the resolver fails. If it answers that the name has none, they
// are dropped: another service may have them by now, and its 2xx would ack a message.
func (b *Balancer) lookUp(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	ips, err := b.lookup(ctx, b.host)
	if err != nil && !isNotFound(err) {
		return err
	}
	b.mu.Lock()
	b.set.update(ips)
	b.lookedUp = time.Now()
	b.mu.Unlock()
	b.found(ips)
	return err
}

func isNotFound(err error) bool {
	failure, ok := errors.AsType[*net.DNSError](err)
	return ok && failure.IsNotFound
}

func notFound(host string) error {
	return &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
}
