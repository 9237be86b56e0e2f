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
// can last for hours, so it takes from the room of waiting messages, which are parked meanwhile, and
// never from the turns of requests. It does not wait either: it is refused. It is safe for concurrent use.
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
	free := b.forMessages() - int(b.kept.Load()) - b.lent
	if all := b.claimed + size; all > b.Largest() || all > b.toKeep() && size > free {
		return fmt.Errorf("%w, since messages and other commands are using it; try again", ErrInUse)
	}
	c.add(size)
	return nil
}

// CheckSize returns ErrTooLarge for more than a claim can ever have.
func (b *Budget) CheckSize(size int) error {
	if size <= b.Largest() {
		return nil
	}
	return fmt.Errorf("%w: it needs at least %s, and a limit of %s leaves %s for it", ErrTooLarge, inWords(size), inWords(b.limit), inWords(b.Largest()))
}

// Set makes the claim that large, whether or not there is room.
func (c *Claim) Set(size int) {
	if c == nil {
		return
	}
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	freed := c.size - size
	c.add(-freed)
	if freed > 0 {
		c.budget.garbage.size.Add(int64(freed))
		c.budget.serve()
	}
}

// Release gives all of it back.
func (c *Claim) Release() { c.Set(0) }

func (c *Claim) add(size int) {
	c.size += size
	c.budget.claimed += size
	c.budget.kept.Add(int64(size))
}

func inWords(size int) string { return humanize.IBytes(uint64(max(size, 0))) }
