package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"amqp-supervisor/internal/config"
)

var (
	certificateStart  = describe("client_certificate_start_timestamp_seconds", "When a client certificate of the config became valid.", "use", "file")
	certificateExpiry = describe("client_certificate_expiry_timestamp_seconds",
		"When a client certificate of the config expires; absent while its file cannot be read.", "use", "file")
)

// WatchCertificates adds the validity of the client certificates. Each scrape reads the files, so a renewal shows at once.
func (m *Metrics) WatchCertificates(running func() *config.Config) {
	m.registry.MustRegister(certificateCollector(running))
}

type certificateCollector func() *config.Config

func (certificateCollector) Describe(out chan<- *prometheus.Desc) {
	out <- certificateStart
	out <- certificateExpiry
}

func (running certificateCollector) Collect(out chan<- prometheus.Metric) {
	for _, certificate := range running().ClientCertificates() {
		if validity, err := config.ReadValidity(certificate.File); err == nil {
			file := strings.ToValidUTF8(certificate.File, "\uFFFD")
			out <- prometheus.MustNewConstMetric(certificateStart, prometheus.GaugeValue, unixSeconds(validity.NotBefore), certificate.Use, file)
			out <- prometheus.MustNewConstMetric(certificateExpiry, prometheus.GaugeValue, unixSeconds(validity.NotAfter), certificate.Use, file)
		}
	}
}
