// Package tracing exports spans by OTLP over HTTP where the standard OTEL_* variables ask for it.
package tracing

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"amqp-supervisor/internal/config"
)

// Start returns a nil tracer where no variable asks for export. flush sends what is left.
func Start(ctx context.Context, env config.Env, version string, log *slog.Logger) (tracer trace.Tracer, flush func(context.Context), err error) {
	flush = func(context.Context) {}
	exporterName := strings.ToLower(env["OTEL_TRACES_EXPORTER"])
	endpoint := cmp.Or(env["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"], env["OTEL_EXPORTER_OTLP_ENDPOINT"])
	if strings.EqualFold(env["OTEL_SDK_DISABLED"], "true") || exporterName == "none" || exporterName == "" && endpoint == "" {
		return nil, flush, nil
	}
	// Operators inject these variables into every pod, so they are no reason to stop consuming.
	protocol := cmp.Or(env["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"], env["OTEL_EXPORTER_OTLP_PROTOCOL"])
	if protocol == "grpc" || !strings.Contains(cmp.Or(exporterName, "otlp"), "otlp") {
		log.Warn("tracing is off: only OTLP over HTTP is supported; set OTEL_TRACES_EXPORTER=otlp and OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf")
		return nil, flush, nil
	}
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, flush, fmt.Errorf("tracing: %w", err)
	}
	service, err := resource.New(ctx, resource.WithTelemetrySDK(),
		resource.WithAttributes(attribute.String("service.name", "supervisor"), attribute.String("service.version", version)),
		resource.WithFromEnv())
	if err != nil {
		log.Warn("OTEL_RESOURCE_ATTRIBUTES is only partly valid", "error", err)
	}
	failures := &rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		failures.Do(func() { log.Warn("cannot export spans", "error", err) })
	}))
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(service))
	log.Info("exporting spans by OTLP over HTTP")
	return provider.Tracer("amqp-supervisor"), func(ctx context.Context) {
		if err := provider.Shutdown(ctx); err != nil {
			log.Warn("the last spans were not exported", "error", err)
		}
	}, nil
}
