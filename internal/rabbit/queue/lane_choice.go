package queue

import (
	"hash/crc32"
	"sync"

	"amqp-supervisor/internal/config"
)

// With more keys than this in lanes, they are all assigned anew.
const mostLaneKeys = 4096

// laneChooser keeps each key to one lane, so that a flood stands in the way of as few others as can be.
// It is safe for concurrent use.
type laneChooser struct {
	mu     sync.Mutex
	isOpen [config.Lanes]bool // it is being consumed
	depths [config.Lanes]int  // the broker's last count, and what has been added since
	byKey  map[string]int
}

// choose counts one more message for the key's lane. A new key gets the emptiest.
func (c *laneChooser) choose(key string) (lane int, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	lane, found = c.byKey[key]
	if !found || !c.isOpen[lane] {
		if lane, found = c.emptiest(key); !found {
			return 0, false
		}
		if c.byKey == nil || len(c.byKey) >= mostLaneKeys {
			c.byKey = map[string]int{}
		}
		c.byKey[key] = lane
	}
	c.depths[lane]++
	return lane, true
}

// emptiest breaks a tie by the key, so that replicas agree.
func (c *laneChooser) emptiest(key string) (best int, found bool) {
	first := int(crc32.ChecksumIEEE([]byte(key)) % config.Lanes)
	for i := range config.Lanes {
		lane := (first + i) % config.Lanes
		if c.isOpen[lane] && (!found || c.depths[lane] < c.depths[best]) {
			best = lane
			found = true
		}
	}
	return best, found
}

func (c *laneChooser) setOpen(lane int, isOpen bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isOpen[lane] = isOpen
}

// setDepth frees the keys of a lane that has been empty since its last count.
func (c *laneChooser) setDepth(lane, depth int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if depth == 0 && c.depths[lane] == 0 {
		for key, assigned := range c.byKey {
			if assigned == lane {
				delete(c.byKey, key)
			}
		}
	}
	c.depths[lane] = depth
}
