package webhook

import (
	"errors"
	"net/http"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/handler/transport"
)

// describeCertificate says which client certificate the handler's config has, and whether it is valid now.
func (c *Client) describeCertificate() string {
	file := c.queue.Handler.TLS.CertFile
	if file == "" {
		return "handler.tls has no client certificate"
	}
	validity, err := config.ReadValidity(file)
	if err != nil {
		return err.Error()
	}
	return validity.Describe(time.Now())
}

func (c *Client) certificateIsOutOfDate() bool {
	file := c.queue.Handler.TLS.CertFile
	if file == "" {
		return false
	}
	validity, err := config.ReadValidity(file)
	return err == nil && !validity.Includes(time.Now())
}

// isAboutCertificate goes by the status alone, for a proxy with a custom error page that serverAnswers cannot match.
func (c *Client) isAboutCertificate(status int) bool {
	const nginxCertificateError, nginxCertificateRequired = 495, 496
	if status == http.StatusBadRequest {
		return c.certificateIsOutOfDate()
	}
	return status == nginxCertificateError || status == nginxCertificateRequired
}

// certificateNote is the end of the reason for err, which kept a request from being sent.
// It is empty unless the client certificate may be the cause.
func (c *Client) certificateNote(err error) string {
	refused := transport.IsTLSAlert(err) || errors.Is(err, transport.ErrSessionEnded)
	if refused || !isDialError(err) && c.certificateIsOutOfDate() {
		return "; " + c.describeCertificate()
	}
	return ""
}
