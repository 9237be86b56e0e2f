// Package metrics counts what happens and serves it to Prometheus. States and depths come
// from the same report as /healthz, so the two cannot disagree.
package metrics

import (
	"net/http"
	"runtime"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/observe/health"
)

// Metrics is the registry of one process.
type Metrics struct {
	registry *prometheus.Registry
	latency  *prometheus.HistogramVec
	reloads  *prometheus.CounterVec
	reloadOK prometheus.Gauge
	restart  prometheus.Gauge
}

// New registers everything that does not come from a report.
func New(version, commit string) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	with.NewGauge(prometheus.GaugeOpts{
		Name: "supervisor_build_info", Help: "Always 1, labelled with the build.",
		ConstLabels: prometheus.Labels{"version": version, "commit": commit, "goversion": runtime.Version()},
	}).Set(1)
	m := &Metrics{
		registry: registry,
		latency: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "supervisor_handler_duration_seconds", Help: "How long requests to the handler take.",
			Buckets: []float64{.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600},
		}, []string{"queue"}),
		reloads: with.NewCounterVec(prometheus.CounterOpts{Name: "supervisor_config_reloads_total", Help: "Reloads by result."}, []string{"result"}),
		reloadOK: with.NewGauge(prometheus.GaugeOpts{
			Name: "supervisor_config_last_reload_successful", Help: "0 while the config file is refused and the previous one runs.",
		}),
		restart: with.NewGauge(prometheus.GaugeOpts{
			Name: "supervisor_config_keys_needing_restart", Help: "Changed keys of the config that take effect only with a restart.",
		}),
	}
	m.reloads.WithLabelValues("success")
	m.reloads.WithLabelValues("failure")
	m.reloadOK.Set(1)
	return m
}

// WatchMemory adds the series of memory_limit.
func (m *Metrics) WatchMemory(usage func() memlimit.Usage) {
	gauge := func(name, help string, bytes func() int) {
		promauto.With(m.registry).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(bytes()) })
	}
	gauge("supervisor_memory_limit_bytes", "The memory_limit in force, or 0 for none.", func() int { return usage().Limit })
	gauge("supervisor_memory_held_bytes", "Memory that messages and their requests take, where there is a limit.", func() int { return usage().Held })
	gauge("supervisor_memory_parked_bytes", "Bodies that wait in temporary files for want of memory.", func() int { return usage().Parked })
}

// NewMeter starts a queue's series.
func (m *Metrics) NewMeter(queue string) *Meter {
	return &Meter{latency: m.latency.WithLabelValues(queue), responses: map[response]uint64{}}
}

// Forget ends a queue's series.
func (m *Metrics) Forget(queue string) { m.latency.DeleteLabelValues(queue) }

// Reloaded records the result of a reload.
func (m *Metrics) Reloaded(ok bool) {
	result := "failure"
	if ok {
		result = "success"
	}
	m.reloads.WithLabelValues(result).Inc()
	m.reloadOK.Set(oneIf(ok))
}

// NeedRestart records how many changed keys a reload could not apply.
func (m *Metrics) NeedRestart(keys int) { m.restart.Set(float64(keys)) }

// Handler serves the metrics, calling report once for each scrape.
func (m *Metrics) Handler(report func() health.Report) http.Handler {
	reported := prometheus.NewRegistry()
	reported.MustRegister(collector(report))
	return promhttp.HandlerFor(prometheus.Gatherers{m.registry, reported}, promhttp.HandlerOpts{})
}

func oneIf(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
