package deadletter

import (
	"context"
	"errors"
	"time"

	"amqp-supervisor/internal/clock"
	"amqp-supervisor/internal/limits/memlimit"
)

// What a job takes of memory, besides the letters in hand.
const (
	connectionCost = 512 << 10
	// For each letter in the queue, a scan remembers its id and its stamp.
	identityCost = 64
	// For each letter that matches a filter, an index has an entry, and an action a rank.
	entryCost = 104
	causeCost = 512
)

// The bounds of a job's memory where there is no memory_limit.
const (
	maxHeldBytes        = 32 << 20
	maxReservedBytes    = 16 << 20
	minReorderBytes     = 256 << 10
	maxBatchBytes       = 4 << 20
	maxUnconfirmedBytes = 8 << 20
	maxPageCacheBytes   = 8 << 20
)

// jobMemory is the memory of one job. Under memory_limit its parts are smaller, and are claimed as they are needed.
type jobMemory struct {
	service *Service
	claim   *memlimit.Claim
	share   *memlimit.Share // for large bodies, which are parked if need be

	batchBytes       int
	batchSize        int // in letters
	unconfirmedBytes int
	pageCacheBytes   int
	mostHeld         int // bytes, for the restorer and again for the reorderer
	reorderBytes     int // what the reorderer has got of that

	reserved   int // claimed and not yet used
	held       quota
	identities quota
}

// claimMemory waits until the job can have enough to be likely to end, or many at once would all fail halfway.
func (j *job) claimMemory(ctx context.Context) (*jobMemory, error) {
	s := j.service
	most := s.memory.Largest()
	m := &jobMemory{
		service:    s,
		claim:      s.memory.NewClaim(),
		share:      s.memory.NewShare(),
		batchBytes: min(most/32, maxBatchBytes),
		// Headers cannot be parked, and any letter may bring a frame of 128 KiB. Two batches are in hand.
		batchSize:        min(most/(256<<10), maxBatchSize),
		unconfirmedBytes: min(most/32, maxUnconfirmedBytes),
		pageCacheBytes:   min(most/16, maxPageCacheBytes),
		mostHeld:         min(most/6, maxHeldBytes),
	}
	m.held = m.newQuota()
	m.identities = m.newQuota()
	if !j.imports {
		m.reserved = min(most/4, maxReservedBytes)
	}
	defer j.progress.waitFor("memory, which other commands are using")()
	return m, s.awaitMemory(ctx, m.claim, connectionCost+2*m.batchBytes+m.unconfirmedBytes+m.reserved)
}

// reserve makes sure that the job can grow by that much.
func (m *jobMemory) reserve(size int) error {
	if size <= m.reserved {
		return nil
	}
	if err := m.service.grow(m.claim, size-m.reserved); err != nil {
		return err
	}
	m.reserved = size
	return nil
}

func (m *jobMemory) grow(size int) error {
	if err := m.reserve(size); err != nil {
		return err
	}
	m.reserved -= size
	return nil
}

// claimReorderBuffer takes what it can get, since less only costs more scans.
func (m *jobMemory) claimReorderBuffer() error {
	m.reorderBytes = m.mostHeld
	for m.reorderBytes >= 2*minReorderBytes {
		if m.grow(m.reorderBytes) == nil {
			return nil
		}
		m.reorderBytes /= 2
	}
	return m.grow(m.reorderBytes)
}

// awaitMemory is grow for a claim that holds nothing yet, and so can wait without a deadlock.
func (s *Service) awaitMemory(ctx context.Context, claim *memlimit.Claim, size int) error {
	deadline := time.Now().Add(busyAfter)
	for {
		err := s.grow(claim, size)
		if !errors.Is(err, memlimit.ErrInUse) || time.Now().After(deadline) {
			return err
		}
		if !clock.Sleep(ctx, 50*time.Millisecond) {
			return ctx.Err()
		}
	}
}

// grow gives up the cached indexes, which only save time, before it lets a claim fail.
func (s *Service) grow(claim *memlimit.Claim, size int) error {
	err := claim.Grow(size)
	if errors.Is(err, memlimit.ErrInUse) {
		s.indexes.discard(func(*index) bool { return true })
		err = claim.Grow(size)
	}
	if err == nil {
		s.memory.Sweep()
	}
	return err
}

// quota is a part of a job's memory that grows with its use, and stays claimed until the job ends.
type quota struct {
	memory  *jobMemory
	claimed int
}

func (m *jobMemory) newQuota() quota { return quota{memory: m} }

// cover makes the quota at least that large.
func (q *quota) cover(size int) error {
	if size <= q.claimed {
		return nil
	}
	if err := q.memory.grow(size - q.claimed); err != nil {
		return err
	}
	q.claimed = size
	return nil
}
