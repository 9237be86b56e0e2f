package tracing

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"amqp-supervisor/internal/config"
)

func TestTracingStaysOff(t *testing.T) {
	const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1 "
	for variables, warns := range map[string]bool{
		"":                                            false,
		endpoint + "OTEL_SDK_DISABLED=TRUE":           false,
		endpoint + "OTEL_TRACES_EXPORTER=none":        false,
		endpoint + "OTEL_TRACES_EXPORTER=zipkin":      true,
		endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=grpc": true,
	} {
		var log strings.Builder
		tracer, flush, err := Start(t.Context(), config.Environ(strings.Fields(variables)), "v1", slog.New(slog.NewTextHandler(&log, nil)))
		flush(t.Context())
		if tracer != nil || err != nil || strings.Contains(log.String(), "tracing is off") != warns {
			t.Errorf("%s: tracer %v, error %v, log %q", variables, tracer, err, &log)
		}
	}
}

func TestFlushExportsSpans(t *testing.T) {
	exports := make(chan string, 1)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		exports <- r.URL.Path + string(body)
	}))
	defer collector.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.URL+"/spans")
	t.Setenv("OTEL_SERVICE_NAME", "own-name")
	tracer, flush, err := Start(t.Context(), config.Environ(os.Environ()), "v1.2.3", slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	_, span := tracer.Start(t.Context(), "process orders")
	span.End()
	flush(t.Context())
	if len(exports) == 0 {
		t.Fatal("nothing was exported")
	}
	export := <-exports
	for _, want := range []string{"/spans", "process orders", "own-name", "v1.2.3"} {
		if !strings.Contains(export, want) {
			t.Errorf("%q lacks %s", export, want)
		}
	}
}
