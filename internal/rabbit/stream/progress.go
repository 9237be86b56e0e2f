package stream

import (
	"maps"
	"slices"
	"sync"
)

// mostUnsaved is how far reading may run ahead of the saved position, beyond the prefetch. So it bounds what a crash repeats.
const mostUnsaved = 1000

// progress is a group's position as the leader has it in memory. It is safe for concurrent use, also under the engine's lock.
type progress struct {
	room    chan struct{} // signals that hasRoom may have become true
	changed func()        // called when a save becomes due, or urgent

	mu       sync.Mutex
	next     int64              // the offset after the highest that has been read
	pending  map[int64]struct{} // below next, and neither accepted nor safely copied
	unread   []int64            // those of pending that are to be read again, in rising order
	prefetch int
	inEngine int
	unsaved  int // messages that have been finished since the saved position
	skipped  skipped
}

// skipped is what the broker has passed over.
type skipped struct {
	pending int64  // messages that had been read before
	gaps    []span // offsets that may or may not have been messages
}

func newProgress(changed func()) *progress {
	return &progress{room: make(chan struct{}, 1), changed: changed, pending: map[int64]struct{}{}}
}

// moveTo and rewind are for when the engine has none of its messages.

func (p *progress) moveTo(next int64, pending []span) {
	p.mu.Lock()
	p.next = next
	clear(p.pending)
	for _, s := range pending {
		for offset := s.From; offset < s.To; offset++ {
			p.pending[offset] = struct{}{}
		}
	}
	p.mu.Unlock()
	p.rewind()
}

// rewind has the pending messages read again.
func (p *progress) rewind() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unread = slices.Sorted(maps.Keys(p.pending))
	p.inEngine = 0
}

// wanted is the offset to read next.
func (p *progress) wanted() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.unread) > 0 {
		return p.unread[0]
	}
	return p.next
}

func (p *progress) setPrefetch(prefetch int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.prefetch = prefetch
	signal(p.room)
}

// hasRoom reports whether another message may go to the engine.
func (p *progress) hasRoom() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	wouldRepeat := len(p.pending) - len(p.unread) + p.unsaved
	return p.inEngine < p.prefetch && wouldRepeat < p.prefetch+mostUnsaved
}

// arrive takes the offset of a delivery, and reports whether that is to go to the engine.
func (p *progress) arrive(offset int64) (isWanted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.passOver(offset)
	switch {
	case offset == p.next:
		p.next++
		p.pending[offset] = struct{}{}
	case len(p.unread) > 0 && offset == p.unread[0]:
		p.unread = p.unread[1:]
	default:
		return false
	}
	p.inEngine++
	return true
}

// skipTo is for a stream that has nothing to read below offset.
func (p *progress) skipTo(offset int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.passOver(offset)
}

func (p *progress) passOver(below int64) {
	for len(p.unread) > 0 && p.unread[0] < below {
		delete(p.pending, p.unread[0])
		p.unread = p.unread[1:]
		p.skipped.pending++
		p.changed()
	}
	if below > p.next {
		p.skipped.gaps = append(p.skipped.gaps, span{p.next, below})
		p.next = below
		p.changed()
	}
}

// leaveEngine frees a message's place in the prefetch. It may stay pending a little longer.
func (p *progress) leaveEngine() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inEngine--
	signal(p.room)
}

// finish is for a message that has been accepted or safely copied.
func (p *progress) finish(offset int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.pending, offset)
	p.unsaved++
	if p.unsaved == 1 || p.unsaved == mostUnsaved/2 {
		p.changed()
	}
}

// needsSave says urgent where reading would soon have to wait for the save.
func (p *progress) needsSave() (due, urgent bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.unsaved > 0 || p.skipped.pending > 0 || len(p.skipped.gaps) > 0, p.unsaved >= mostUnsaved/2
}

// snapshot is a progress at one moment.
type snapshot struct {
	next    int64
	pending []span
	unsaved int
	skipped skipped
}

// takeSnapshot also hands over what has been skipped, so that no position is saved past a gap that nobody has looked at.
func (p *progress) takeSnapshot() snapshot {
	p.mu.Lock()
	taken := snapshot{next: p.next, unsaved: p.unsaved, skipped: p.skipped}
	offsets := slices.Collect(maps.Keys(p.pending))
	p.skipped = skipped{}
	p.mu.Unlock()

	slices.Sort(offsets)
	for _, offset := range offsets {
		if last := len(taken.pending) - 1; last >= 0 && taken.pending[last].To == offset {
			taken.pending[last].To++
		} else {
			taken.pending = append(taken.pending, span{offset, offset + 1})
		}
	}
	return taken
}

// noteSaved is for the latest snapshot, once the broker has it.
func (p *progress) noteSaved(saved snapshot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unsaved -= saved.unsaved
	signal(p.room)
}

// standing is a progress in brief.
type standing struct {
	lowest  int64 // that is not done
	next    int64
	pending int64
	unread  int64 // those of pending that are not in the process
}

func (p *progress) standing() standing {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := standing{lowest: p.next, next: p.next, pending: int64(len(p.pending)), unread: int64(len(p.unread))}
	for offset := range p.pending {
		s.lowest = min(s.lowest, offset)
	}
	return s
}

// unreadBefore counts the offsets that have never been read, given the one after the stream's last.
func (s standing) unreadBefore(end int64) int64 { return max(end-s.next, 0) }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
