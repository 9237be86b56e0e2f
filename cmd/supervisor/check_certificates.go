package main

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"amqp-supervisor/internal/config"
)

// checkCertificates shows until when each client certificate is valid, and returns those that are not valid now.
// Loading a config does not judge that, so that one queue's certificate cannot keep the daemon from starting.
func checkCertificates(out terminal, cfg *config.Config) (problems []error) {
	now := time.Now()
	for _, certificate := range cfg.ClientCertificates() {
		validity, err := config.ReadValidity(certificate.File)
		if len(cfg.Lacking) > 0 && errors.As(err, new(*fs.PathError)) {
			continue // it is listed among those
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", certificate.Use, err))
			continue
		}
		line := certificate.Use + ": " + validity.Describe(now)
		if validity.Includes(now) {
			out.line("%s", line)
		} else {
			problems = append(problems, errors.New(line))
		}
	}
	return problems
}
