//go:build long && linux

package bench

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"amqp-supervisor/test/rig"
)

// fleet is the replicas of one queue with a backlog.
type fleet struct {
	b        *testing.B
	config   string
	replicas []*rig.Daemon
}

// add starts a replica that posts to a handler.
func (f *fleet) add(handler *rig.Handler) {
	config := fmt.Sprintf(f.config, handler.URL())
	f.replicas = append(f.replicas, suite.Binary.Start(f.b, rig.WriteConfig(f.b, config)))
}

// BenchmarkTotalRate counts the requests in every 10 s, from the first until 15 s after an event.
func BenchmarkTotalRate(b *testing.B) {
	const limit = 50
	kill := func(f *fleet, _ *rig.Handler) { f.replicas[0].Kill() }
	freeze := func(f *fleet, _ *rig.Handler) {
		f.replicas[0].Signal(syscall.SIGSTOP)
		time.Sleep(12 * time.Second)
		f.replicas[0].Signal(syscall.SIGCONT)
	}
	rollOut := func(f *fleet, handler *rig.Handler) {
		for _, old := range f.replicas {
			f.add(handler)
			time.Sleep(3 * time.Second)
			old.Stop()
		}
	}
	addWithoutHandler := func(f *fleet, _ *rig.Handler) {
		down := rig.NewHandler(f.b)
		down.Stop()
		f.add(down)
	}
	nothing := func(*fleet, *rig.Handler) {}
	for i, c := range []struct {
		name, keys string
		replicas   int
		event      func(*fleet, *rig.Handler)
	}{
		{"steady", "", 1, nothing},
		{"steady", "", 2, nothing},
		{"steady", "", 3, nothing},
		{"single-active", "single_active_consumer: true", 3, nothing},
		{"rollout", "", 3, rollOut},
		{"handler-down", "", 2, addWithoutHandler},
		{"SIGKILL", "", 2, kill},
		{"SIGSTOP", "", 2, freeze},
		{"SIGSTOP", "", 3, freeze},
	} {
		b.Run(fmt.Sprintf("%s/%d", c.name, c.replicas), func(b *testing.B) {
			name := fmt.Sprint("quota", i)
			handler := rig.NewHandler(b)
			f := &fleet{b: b, config: fmt.Sprintf("broker: {urls: [%q]}\nqueues: [{name: %s, type: quorum, total_rate_limit: %d, handler: {url: %%q}, %s}]",
				suite.Broker.URL(), name, limit, c.keys)}
			for range c.replicas {
				f.add(handler)
			}
			f.replicas[0].AwaitOK()
			rig.NewClient(b, suite.Broker.URL()).Send(name, rig.Numbers(100*limit)...)
			began := handler.AwaitRequests(1)[0].At
			time.Sleep(10 * time.Second)
			c.event(f, handler)
			time.Sleep(15 * time.Second)
			fewest, most := rig.WindowCounts(handler.Times(), began, time.Now(), 10*time.Second)
			b.Logf("by the second: %v", perSecond(handler.Times()))
			b.ReportMetric(float64(100*fewest)/(10*limit), "%-lowest")
			b.ReportMetric(float64(100*most)/(10*limit), "%-highest")
		})
	}
}

func perSecond(times []time.Time) []int {
	counts := make([]int, 1+times[len(times)-1].Sub(times[0])/time.Second)
	for _, at := range times {
		counts[at.Sub(times[0])/time.Second]++
	}
	return counts
}
