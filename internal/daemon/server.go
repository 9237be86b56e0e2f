package daemon

import (
	"context"
	"net"
	"net/http"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/httpapi"
	"amqp-supervisor/internal/observe/journal"
)

func (d *daemon) newServer(ctx context.Context, events *journal.Journal) *http.Server {
	d.metrics.WatchCertificates(d.running)
	server := (&httpapi.API{
		Version: d.Version, Supervisor: withTargets{d.supervisor, d.report}, Publish: d.publishing, DeadLetters: d.deadLetters,
		Metrics: d.metrics.Handler(d.report), Journal: events, Log: d.log,
		StartedAt: time.Now().UTC(), Fates: &d.fates,
		Streams:     d.streams,
		DueQueue:    d.dueQueue,
		Config:      func() httpapi.ConfigStatus { return *d.status.Load() },
		AdminTokens: func() map[string]config.Secret { return d.current.Load().HTTP.Tokens() },
	}).Server()
	server.BaseContext = func(net.Listener) context.Context { return ctx } // a replay ends when shutdown begins
	return server
}
