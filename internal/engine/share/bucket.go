// Package share paces one replica by its share of total_rate_limit. It has no clock, lock or I/O.
// Package rabbit/quota finds out how large the share is.
package share

import "time"

// Grant is a rate that holds for a while. The zero value allows nothing.
type Grant struct {
	Rate  float64 // requests a second
	Until time.Time
}

// Usage is what has become of the grants so far.
type Usage struct {
	Granted  float64   // requests, in fractions
	Used     float64   // the part that did not spill from a full bucket
	TakenAt  time.Time // when a request last started
	WaitedAt time.Time // when one last had to wait
}

// A bucket holds one request, and this much of its rate to make up for timers that fire late.
const slack = 50 * time.Millisecond

// Bucket is a token bucket that fills only while a grant holds. The zero value is empty, so a
// restart gains no request.
type Bucket struct {
	grant    Grant
	tokens   float64
	filledAt time.Time
	usage    Usage
}

// Renew replaces the grant.
func (b *Bucket) Renew(grant Grant, now time.Time) {
	b.fill(now)
	b.grant = grant
}

// Rate is that of the grant, or 0 once it has lapsed.
func (b *Bucket) Rate(now time.Time) float64 {
	if now.Before(b.grant.Until) {
		return b.grant.Rate
	}
	return 0
}

// Allows reports whether a request may start. If not, retryAt is when one may or the grant lapses. With no grant it is zero.
func (b *Bucket) Allows(now time.Time) (allowed bool, retryAt time.Time) {
	b.fill(now)
	if b.tokens >= 1 {
		return true, time.Time{}
	}
	b.usage.WaitedAt = now
	rate := b.Rate(now)
	if rate == 0 {
		return false, time.Time{}
	}
	seconds := min((1-b.tokens)/rate, b.grant.Until.Sub(now).Seconds())
	return false, now.Add(time.Duration(seconds*float64(time.Second)) + time.Microsecond)
}

// Take uses up the request that Allows has allowed.
func (b *Bucket) Take(now time.Time) {
	b.tokens--
	b.usage.TakenAt = now
}

// Usage says how much of its grants it has used.
func (b *Bucket) Usage(now time.Time) Usage {
	b.fill(now)
	return b.usage
}

func (b *Bucket) fill(now time.Time) {
	if !now.After(b.filledAt) {
		return
	}
	held := max(min(now.Sub(b.filledAt), b.grant.Until.Sub(b.filledAt)), 0)
	granted := b.grant.Rate * held.Seconds()
	capacity := 1 + b.Rate(now)*slack.Seconds()
	tokens := min(b.tokens+granted, capacity)
	b.usage.Granted += granted
	b.usage.Used += max(tokens-b.tokens, 0)
	b.tokens = tokens
	b.filledAt = now
}
