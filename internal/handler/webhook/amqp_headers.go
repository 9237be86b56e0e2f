package webhook

import (
	"cmp"
	"maps"
	"slices"

	"amqp-supervisor/internal/handler/transport"
	"amqp-supervisor/internal/message"
)

// Many servers refuse a request whose headers pass 8 KiB.
const (
	maxHeadersJSON  = 6 << 10
	maxOmittedNames = 512
)

// appendPublishersHeaders adds X-Amqp-Headers. Where that would be too large, it leaves the largest out, and names them.
func appendPublishersHeaders(head transport.Header, headers message.Headers) transport.Header {
	begun := head.Begin("X-Amqp-Headers")
	if all := headers.AppendJSON(begun); len(all)-len(begun) <= maxHeadersJSON {
		return transport.Header(all).End()
	}
	kept, omitted := splitBySize(headers)
	head = transport.Header(kept.AppendJSON(begun)).End()
	head = head.With("X-Amqp-Headers-Omitted", "true")
	return head.With("X-Amqp-Headers-Omitted-Names", listNames(omitted))
}

// splitBySize keeps as many as fit, and names the others, the largest first. It decides alike at every attempt.
func splitBySize(headers message.Headers) (kept message.Headers, omitted []string) {
	sizes := make(map[string]int, len(headers))
	total := len("{")
	var scratch []byte
	for name, value := range headers {
		scratch = message.Headers{name: value}.AppendJSON(scratch[:0])
		sizes[name] = len(scratch) - len("{") // its closing brace stands for the comma
		total += sizes[name]
	}
	largestFirst := func(a, b string) int { return cmp.Or(sizes[b]-sizes[a], cmp.Compare(a, b)) }
	kept = message.Headers{}
	for _, name := range slices.SortedFunc(maps.Keys(headers), largestFirst) {
		if total > maxHeadersJSON {
			omitted = append(omitted, name)
			total -= sizes[name]
		} else {
			kept[name] = headers[name]
		}
	}
	return kept, omitted
}

// listNames is a JSON array of as many as fit.
func listNames(names []string) string {
	list := []byte("[")
	for _, name := range names {
		longer := list
		if len(list) > 1 {
			longer = append(longer, ',')
		}
		if longer = message.AppendJSONString(longer, name); len(longer) < maxOmittedNames {
			list = longer
		}
	}
	return string(list) + "]"
}
