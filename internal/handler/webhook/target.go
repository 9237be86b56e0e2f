package webhook

import (
	"fmt"
	"net/url"
	"strings"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
)

// Escaped, a value can be three times as long, and some servers refuse a request line of 4 KiB.
const maxPlaceholderValue = 1024

// appendTarget appends the URL's path and query, with a message's values in its placeholders.
func appendTarget(out []byte, parts []config.TargetPart, m *delivery.Message) ([]byte, error) {
	for _, part := range parts {
		out = append(out, part.Text...)
		if part.Placeholder == "" {
			continue
		}
		value := placeholderValue(part.Placeholder, m)
		if problem := whyInvalid(value); problem != "" {
			return out, fmt.Errorf("the message's value for {%s} in handler.url is %s", part.Placeholder, problem)
		}
		// This leaves only letters, digits and -._~ as they are, so it suits a path too.
		out = append(out, strings.ReplaceAll(url.QueryEscape(value), "+", "%20")...)
	}
	return out, nil
}

func placeholderValue(placeholder string, m *delivery.Message) string {
	if placeholder == config.PlaceholderType {
		return m.Type
	}
	return m.Select(placeholder)
}

func whyInvalid(value string) string {
	switch {
	case value == "":
		return "missing or empty"
	case value == ".", value == "..":
		return `"." or "..", which would leave its path segment`
	case len(value) > maxPlaceholderValue:
		return fmt.Sprintf("longer than %d bytes", maxPlaceholderValue)
	default:
		return ""
	}
}
