package sim

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/balance"
)

// Script says what comes of a request, and how long that takes.
type Script func(r delivery.Request, now time.Time) (delivery.Result, time.Duration)

// SetScript has a working handler go by script, instead of by the first word of a body.
func (h *Handler) SetScript(script Script) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.script = script
}

// SetInstances gives the handler's name so many addresses, which all behave alike.
func (h *Handler) SetInstances(count byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.instances = balance.New("handler", func(context.Context, string) (ips []netip.Addr, _ error) {
		for i := range count {
			ips = append(ips, netip.AddrFrom4([4]byte{127, 0, 0, i + 1}))
		}
		return ips, nil
	}, func([]netip.Addr) {})
}

// SetWorkers has accepted requests take job each, on so many workers. The others wait, even if they are abandoned, or draw 429.
func (h *Handler) SetWorkers(count int, job time.Duration, refuses bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.workers = workers{freeAt: make([]time.Time, count), job: job, refuses: refuses}
}

type workers struct {
	freeAt  []time.Time // empty for as many as are needed
	job     time.Duration
	refuses bool
}

func (w *workers) work(now time.Time) (delivery.Result, time.Duration) {
	if len(w.freeAt) == 0 {
		return answer(200), WorkTime
	}
	slices.SortFunc(w.freeAt, time.Time.Compare)
	wait := max(w.freeAt[0].Sub(now), 0)
	if wait > 0 && w.refuses {
		return answer(429), time.Millisecond
	}
	w.freeAt[0] = now.Add(wait + w.job)
	return answer(200), wait + w.job
}
