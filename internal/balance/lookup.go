package balance

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"
)

const (
	lookupInterval       = 5 * time.Second
	outageLookupInterval = time.Second // while every address has failed
	lookupTimeout        = 5 * time.Second
	// A request waits no longer than this for a lookup if there is an earlier result.
	quickLookup = 250 * time.Millisecond
)

// Lookup gives a name's addresses: at least one, each once, and the preferred first.
type Lookup func(ctx context.Context, host string) ([]netip.Addr, error)

// Resolve is the Lookup of the system's resolver.
func Resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	var ips []netip.Addr
	for _, ip := range found {
		if ip = ip.Unmap(); !slices.Contains(ips, ip) {
			ips = append(ips, ip)
		}
	}
	if err == nil && len(ips) == 0 {
		err = &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
	}
	return ips, err
}

// refresh starts a lookup in the background if the last is older than age. The caller holds b.mu.
func (b *Balancer) refresh(age time.Duration, now time.Time) {
	if now.Sub(b.lookedUp) < age || b.lookingUp || b.ctx.Err() != nil {
		return
	}
	b.lookedUp, b.lookingUp = now, true
	go func() {
		_ = b.lookUp(b.ctx, lookupTimeout) // the last result stays
		b.mu.Lock()
		defer b.mu.Unlock()
		b.lookingUp = false
	}()
}

func (b *Balancer) lookUp(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	ips, err := b.lookup(ctx, b.host)
	if err != nil {
		return err
	}
	b.mu.Lock()
	b.set.update(ips)
	b.lookedUp = time.Now()
	b.mu.Unlock()
	b.found(ips)
	return nil
}
