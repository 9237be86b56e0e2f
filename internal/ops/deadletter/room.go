package deadletter

import (
	"context"
	"errors"
	"time"

	"amqp-supervisor/internal/limits/memlimit"
)

// What a job takes of memory, besides the letters in hand.
const (
	connectionCost = 512 << 10
	// For each letter in the queue, a lap remembers its id and its stamp.
	lapCost = 64
	// For each letter that matches a filter, a reading has an entry, and an action a rank.
	entryCost = 104
	causeCost = 512
)

// The bounds of a room with no memory_limit.
const (
	mostHeld            = 32 << 20
	mostInAdvance       = 16 << 20
	leastEarly          = 256 << 10
	maxPortionBytes     = 4 << 20
	maxUnconfirmedBytes = 8 << 20
	maxShelfBytes       = 8 << 20
)

// room is the memory of one job. Under memory_limit its parts are smaller, and are claimed as they are needed.
type room struct {
	service *Service
	claim   *memlimit.Claim
	share   *memlimit.Share // for large bodies, which are parked if need be

	portionBytes int
	portionSize  int // letters
	unconfirmed  int // bytes
	shelf        int // bytes of letters that are kept for later pages
	held         int // the most for early letters, and again for those that are set aside
	early        int // what has been claimed for letters that come before their turn

	unused     int // of the claim
	aside, lap quota
}

// newRoom waits until the job can have enough to be likely to end, or many at once would all fail halfway.
func (j *job) newRoom(ctx context.Context) (*room, error) {
	s := j.service
	most := s.memory.Largest()
	r := &room{
		service: s, claim: s.memory.NewClaim(), share: s.memory.NewShare(),
		portionBytes: min(most/32, maxPortionBytes),
		// Headers cannot be parked, and any letter may bring a frame of 128 KiB. Two portions are in hand.
		portionSize: min(most/(256<<10), maxPortion),
		unconfirmed: min(most/32, maxUnconfirmedBytes),
		shelf:       min(most/16, maxShelfBytes),
		held:        min(most/6, mostHeld),
	}
	r.aside, r.lap = r.newQuota(), r.newQuota()
	if !j.imports {
		r.unused = min(most/4, mostInAdvance)
	}
	defer j.progress.waitFor("memory, which other commands are using")()
	return r, s.await(ctx, r.claim, connectionCost+2*r.portionBytes+r.unconfirmed+r.unused)
}

func (r *room) grow(size int) error {
	if size > r.unused {
		if err := r.service.grow(r.claim, size-r.unused); err != nil {
			return err
		}
	}
	r.unused = max(r.unused-size, 0)
	return nil
}

// await is grow for a claim that holds nothing yet, and so can wait.
func (s *Service) await(ctx context.Context, claim *memlimit.Claim, size int) error {
	deadline := time.Now().Add(busyAfter)
	for {
		err := s.grow(claim, size)
		if !errors.Is(err, memlimit.ErrInUse) || time.Now().After(deadline) {
			return err
		}
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}

// grow gives up the readings, which only save time, before it lets a claim fail.
func (s *Service) grow(claim *memlimit.Claim, size int) error {
	err := claim.Grow(size)
	if errors.Is(err, memlimit.ErrInUse) {
		s.readings.discard(func(*reading) bool { return true })
		err = claim.Grow(size)
	}
	if err == nil {
		s.memory.Sweep()
	}
	return err
}

// claimEarly takes what it can get, since less only costs more laps.
func (r *room) claimEarly() error {
	r.early = r.held
	for r.early >= 2*leastEarly {
		if r.grow(r.early) == nil {
			return nil
		}
		r.early /= 2
	}
	return r.grow(r.early)
}

// quota is a part of a room that grows with its use, and stays claimed until the job ends.
type quota struct {
	room    *room
	claimed int
}

func (r *room) newQuota() quota { return quota{room: r} }

// cover makes the quota at least that large.
func (q *quota) cover(size int) error {
	if size <= q.claimed {
		return nil
	}
	if err := q.room.grow(size - q.claimed); err != nil {
		return err
	}
	q.claimed = size
	return nil
}
