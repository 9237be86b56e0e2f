package fair

import (
	"cmp"
	"math"
	"slices"
	"time"

	"amqp-supervisor/internal/observe/health"
)

// Rates are averaged over about this long.
const rateSpan = 5 * time.Second

// rates are messages a second, as moving averages.
type rates struct {
	accepted, failed float64
	at               time.Time
}

func (r rates) until(now time.Time) rates {
	decay := math.Exp(-now.Sub(r.at).Seconds() / rateSpan.Seconds())
	return rates{accepted: r.accepted * decay, failed: r.failed * decay, at: now}
}

func (r *rates) add(result Result, now time.Time) {
	*r = r.until(now)
	if result.Verdict == Accepted {
		r.accepted += 1 / rateSpan.Seconds()
	} else {
		r.failed += 1 / rateSpan.Seconds()
	}
}

// Held counts the keys that are held and have a message here.
func (t *Turns[M]) Held() int { return t.held }

// HeldSince describes the key that has been held longest, among those with a message here.
func (t *Turns[M]) HeldSince() (oldest health.Condition) {
	if t.held == 0 {
		return oldest
	}
	for _, k := range t.keys {
		if k.tickets > 0 && k.pace.isHeld() && (!oldest.Active() || k.pace.heldSince.Before(oldest.Since)) {
			oldest = health.Condition{Since: k.pace.heldSince, Reason: k.pace.reason, Detail: k.name}
		}
	}
	return oldest
}

// Report lists the paused keys, up to most of the failing ones, and then as many of the busiest others.
func (t *Turns[M]) Report(most int, pauses map[string]*health.Pause, now time.Time) []health.Key {
	var paused, failing, others []health.Key
	for name, pause := range pauses {
		report := t.describe(cmp.Or(t.keys[name], &key[M]{name: name}), now)
		report.State = health.KeyPaused
		report.Reason = pause.Reason
		report.Pause = pause
		paused = append(paused, report)
	}
	for _, k := range t.keys {
		report := t.describe(k, now)
		switch {
		case pauses[k.name] != nil:
		case report.Waiting+report.InFlight+report.SetAside == 0 && report.AcceptedPerSecond+report.FailedPerSecond == 0:
		case k.pace.isFailing():
			failing = append(failing, report)
		default:
			others = append(others, report)
		}
	}
	slices.SortFunc(paused, busiestFirst)
	slices.SortFunc(failing, busiestFirst)
	slices.SortFunc(others, busiestFirst)
	return slices.Concat(paused, failing[:min(len(failing), most)], others[:min(len(others), most)])
}

func busiestFirst(a, b health.Key) int {
	return cmp.Or(
		cmp.Compare(b.Waiting+b.SetAside, a.Waiting+a.SetAside),
		cmp.Compare(b.AcceptedPerSecond+b.FailedPerSecond, a.AcceptedPerSecond+a.FailedPerSecond),
		cmp.Compare(a.Key, b.Key),
	)
}

func (t *Turns[M]) describe(k *key[M], now time.Time) health.Key {
	rates := k.rates.until(now)
	report := health.Key{
		Key: k.name, State: health.KeyOK, InFlight: k.inFlight, Waiting: max(k.tickets-k.inFlight, k.line.length), SetAside: k.setAside,
		AcceptedPerSecond: math.Round(100*rates.accepted) / 100, FailedPerSecond: math.Round(100*rates.failed) / 100,
	}
	_, isFlood := t.floods[k]
	switch {
	case k.pace.isHeld():
		report.State = health.KeyHeld
		report.Reason = k.pace.reason
	case k.pace.isFailing():
		report.State = health.KeySlowed
		report.Reason = k.pace.reason
	case isFlood || k.setAside > 0:
		report.State = health.KeyFlooding
	}
	return report
}
