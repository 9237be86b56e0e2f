//go:build long && linux

package bench

import "testing"

const queue = "bench"

// contender is a consumer in the speed benchmarks.
type contender struct {
	consumer
	grouped bool // a request stands for many messages, so latency and slow handlers are another matter
}

// contenders has the plain consumer first.
func contenders(b *testing.B) []contender {
	usual, limit := plain(b)
	current, released := thisBuild(), latestRelease(b)
	all := []contender{
		{usual, false},
		{current.sending(b, 1), false},
		{released.sending(b, 1), false},
		{current.sending(b, 100), true},
		{released.sending(b, 100), true},
		{limit, true},
	}
	if other, found := peer(b); found {
		all = append(all, contender{other, false})
	}
	return all
}
