package main

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"amqp-supervisor/internal/observe/health"
)

// sumKeys puts the reports of replicas together, with the worst keys first and then the busiest.
func sumKeys(reports []*health.KeysReport) health.KeysReport {
	sum := health.KeysReport{Keys: []health.Key{}}
	byName := map[string]health.Key{}
	for _, report := range reports {
		sum.FairBy = report.FairBy
		sum.SetAside = cmp.Or(sum.SetAside, report.SetAside) // each replica has the broker's count
		for _, key := range report.Keys {
			byName[key.Key] = addKey(byName[key.Key], key)
		}
	}
	sum.Keys = slices.AppendSeq(sum.Keys, maps.Values(byName))
	slices.SortFunc(sum.Keys, worstKeyFirst)
	return sum
}

func addKey(sum, key health.Key) health.Key {
	sum.Key = key.Key
	if severity(key.State) >= severity(sum.State) {
		sum.State = key.State
		sum.Reason = key.Reason
		sum.Pause = key.Pause
	}
	sum.AcceptedPerSecond = addRates(sum.AcceptedPerSecond, key.AcceptedPerSecond)
	sum.FailedPerSecond = addRates(sum.FailedPerSecond, key.FailedPerSecond)
	sum.InFlight += key.InFlight
	sum.Waiting += key.Waiting
	sum.SetAside += key.SetAside
	return sum
}

// addRates keeps to the daemon's two decimals.
func addRates(a, b float64) float64 { return math.Round(100*(a+b)) / 100 }

func severity(state health.KeyState) int {
	return slices.Index([]health.KeyState{health.KeyOK, health.KeyFlooding, health.KeySlowed, health.KeyHeld, health.KeyPaused}, state)
}

func worstKeyFirst(a, b health.Key) int {
	return cmp.Or(
		cmp.Compare(severity(b.State), severity(a.State)),
		cmp.Compare(b.Waiting+b.SetAside, a.Waiting+a.SetAside),
		cmp.Compare(b.AcceptedPerSecond+b.FailedPerSecond, a.AcceptedPerSecond+a.FailedPerSecond),
		cmp.Compare(a.Key, b.Key),
	)
}
