package recovery

import (
	"context"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine"
)

// Quota divides total_rate_limit among replicas.
type Quota interface {
	// Keep grants the engine its share, until ctx ends.
	Keep(ctx context.Context, q *config.Queue, e *engine.Engine)
}

// keepQuota runs beside the loop, since a share lapses sooner than the loop's calls to the broker may return.
func (l *Loop) keepQuota() {
	for l.ctx.Err() == nil {
		settings := l.Settings()
		if settings.TotalRateLimit > 0 {
			l.supervisor.Quota.Keep(settings.Current, settings.Queue, l.Engine)
		}
		<-settings.Current.Done()
	}
}
