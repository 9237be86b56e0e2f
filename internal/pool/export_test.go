package pool

import "time"

// SetFirstLimitRecheck is for before a limit is known.
func (g *Group) SetFirstLimitRecheck(wait time.Duration) { g.channelLimit.firstRecheck = wait }
