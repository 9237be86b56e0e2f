package memlimit

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"
)

// Why a claim cannot grow.
var (
	ErrTooLarge = errors.New("it does not fit in memory_limit")
	ErrInUse    = errors.New("memory_limit has no room for it just now")
)

// Claim is the memory of work that is no request: a command on dead letters, or a reload. Such work
// can last for hours, so it is charged to the buffer of waiting messages, which are parked meanwhile, and requests go on.
// A claim that does not fit is refused rather than made to wait. It is safe for concurrent use.
type Claim struct {
	budget *Budget
	size   int // guarded by the budget's mutex
}

// NewClaim returns a claim of nothing. The caller releases it.
func (b *Budget) NewClaim() *Claim {
	if b == nil {
		return nil
	}
	return &Claim{budget: b}
}

// Grow claims more. All claims together can always have as much as waiting messages may, and up to
// Largest where the queues leave that free.
func (c *Claim) Grow(size int) error {
	if c == nil {
		return nil
	}
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.CheckSize(c.size + size); err != nil {
		return err
	}
	all := b.claimed + size
	if all <= b.counts.BufferSize() {
		b.counts.Charge(size)
	} else if all > b.Largest() || !b.counts.TryChargeAnyFree(size) {
		return fmt.Errorf("%w, since messages and other commands are using it; try again", ErrInUse)
	}
	c.size += size
	b.claimed += size
	return nil
}

// CheckSize returns ErrTooLarge for more than a claim can ever have.
func (b *Budget) CheckSize(size int) error {
	if size <= b.Largest() {
		return nil
	}
	return fmt.Errorf("%w: it needs at least %s, and a limit of %s leaves %s for it",
		ErrTooLarge, formatBytes(size), formatBytes(b.limit), formatBytes(b.Largest()))
}

// Set makes the claim that large, whether or not there is room.
func (c *Claim) Set(size int) {
	if c == nil {
		return
	}
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if size < c.size {
		b.counts.Discard(c.size - size)
	} else {
		b.counts.Charge(size - c.size)
	}
	b.claimed += size - c.size
	c.size = size
}

// Release gives all of it back.
func (c *Claim) Release() { c.Set(0) }

func formatBytes(size int) string { return humanize.IBytes(uint64(max(size, 0))) }
