package deadletter

import "amqp-supervisor/internal/memlimit"

const (
	// The bounds of room.early and of room.aside.
	leastHeld, mostHeld = 2 << 20, 32 << 20
	// How many of its largest letters a job may have in hand beyond those: sorting, publishing and encoding.
	lettersInHand = 4
)

// room is the memory of one job. Under memory_limit it is counted, so that queues take less meanwhile.
type room struct {
	share *memlimit.Share
	early int // for letters that come before their turn; the rest wait for another lap
	aside int // for letters that the keeper sets aside

	largest int
}

func newRoom(budget *memlimit.Budget) *room {
	share := budget.NewShare()
	return &room{share: share, aside: share.Reserve(leastHeld, mostHeld), early: share.Reserve(leastHeld, mostHeld)}
}

// allowFor is told the size of each large letter.
func (r *room) allowFor(size int) {
	if size > r.largest {
		r.share.Charge(lettersInHand * (size - r.largest))
		r.largest = size
	}
}

func (r *room) close() {
	r.share.Free(r.early + r.aside + lettersInHand*r.largest)
	r.share.Close()
}

// LargestImport bounds the lines of one import, which are in memory about three times over.
func (s *Service) LargestImport() int {
	return min(max(s.memory.Largest()/3, 8<<20), MaxImportBytes)
}
