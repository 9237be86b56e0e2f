package window

// Cause is why the window last changed.
type Cause string

// The causes.
const (
	Configured Cause = "config"
	Headroom   Cause = "headroom"
	Latency    Cause = "latency"
	Refusals   Cause = "refusals"
	Timeouts   Cause = "timeouts"
	Measuring  Cause = "measuring"
	NotLoad    Cause = "not_load"
	LongJobs   Cause = "long_jobs"
)

// Causes has each cause in words.
var Causes = map[Cause]string{
	Configured: "set by the config",
	Headroom:   "raised, since the handler kept up",
	Latency:    "lowered, since requests waited at the handler",
	Refusals:   "lowered, since the handler refused requests",
	Timeouts:   "lowered, since requests timed out",
	Measuring:  "halved for a moment, to measure the handler under less load",
	NotLoad:    "restored, since fewer requests did not help",
	LongJobs:   "raised, since long jobs filled it",
}
