package backlog

import "time"

// Messages that wait in the process for less than this, with none behind them, are no backlog.
const briefWait = 2 * time.Second

// Tracker follows one queue's backlog. The zero value is ready to use.
type Tracker struct {
	last       Sample
	bottleneck bottleneck
	trend      trend
	ages       ages
}

// Outlook is what a tracker makes of its samples. The zero value stands for no backlog.
type Outlook struct {
	At      time.Time // of the latest sample
	Limit   Limit
	Age     Age
	EmptyAt time.Time // zero unless the backlog falls
}

// LoseCount is for a time in which the broker gives no count, and others may consume.
func (t *Tracker) LoseCount() { t.last.LeavesUnseen = true }

// Observe takes the next sample.
func (t *Tracker) Observe(s *Sample) Outlook {
	last := new(t.last)
	t.last = *s
	if last.waiting() == 0 || last.Halt == Paused || last.Halt == Standby {
		t.bottleneck.begin(s)
	} else {
		t.bottleneck.observe(last, s)
	}
	if s.waiting() == 0 || s.Halt == Paused || s.Halt == HandlerDown || s.Consumers != last.Consumers {
		t.trend = trend{}
	} else {
		t.trend.observe(s.At, s.waiting(), s.takenSince(last))
	}
	outlook := Outlook{At: s.At, Limit: t.bottleneck.limit, Age: t.ages.observe(last, s), EmptyAt: t.trend.emptyAt()}
	if outlook.Limit == PausedKeys {
		outlook.EmptyAt = time.Time{} // what has fallen was other keys'
	}

	if s.Ready > 0 {
		return outlook
	}
	if s.All.Waiting == 0 || s.At.Sub(s.firstArrival) < briefWait {
		return Outlook{}
	}
	if outlook.Limit == Broker || outlook.Limit == Prefetch {
		outlook.Limit = None // there is nothing more to deliver, as when a batch waits to fill
	}
	return outlook
}
