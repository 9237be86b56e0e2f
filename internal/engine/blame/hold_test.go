package blame

import (
	"testing"

	"amqp-supervisor/test/expect"
)

func TestChoosingAProbeStopsAtTheFirstUntriedMessage(t *testing.T) {
	histories := make([]History, 20_000)
	histories[0].failureMark = 1
	looked := 0
	chosen, _ := NextProbe(new(Breaker), func(yield func(int, *History) bool) {
		for i := range histories {
			looked++
			if !yield(i, &histories[i]) {
				return
			}
		}
	})
	expect.Equal(t, []int{chosen, looked}, []int{1, 2})
}
