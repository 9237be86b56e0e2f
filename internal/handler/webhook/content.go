package webhook

import (
	"cmp"
	"mime"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message/amqp10"
	"amqp-supervisor/internal/message/coding"
)

// content is a message's body as the handler gets it. The message itself never changes, so retries
// and dead letters have what was published.
type content struct {
	body        []byte
	contentType string // valid in HTTP
	encoding    string // the message's, less what has been unpacked
	messageType string // the message's, unless that only marks a framing that has been taken off
	unpacked    bool
}

func (c *Client) contentOf(m *delivery.Message) (content, error) {
	published := content{body: m.Body, contentType: c.publishedType(m), encoding: m.ContentEncoding, messageType: m.Type}
	if body, unframed := amqp10.Unframe(m.Type, m.Body); unframed {
		published.body = body
		published.messageType = ""
	}
	if !c.queue.Handler.Decompress {
		return published, nil
	}
	return unpack(published, m.Headers)
}

func (c *Client) publishedType(m *delivery.Message) string {
	return cmp.Or(validContentType(m.ContentType), c.queue.Handler.DefaultContentType)
}

// validContentType is as much of an AMQP content type as HTTP allows: all of it, the type without its parameters, or nothing.
func validContentType(written string) string {
	media, _, hasParameters := strings.Cut(written, ";")
	media = strings.TrimSpace(media)
	if kind, subtype, _ := strings.Cut(media, "/"); !isToken(kind) || !isToken(subtype) || len(written) > 255 {
		return ""
	}
	if hasParameters && isPrintable(written) {
		if _, _, err := mime.ParseMediaType(written); err == nil {
			return strings.TrimRight(strings.TrimSpace(written), "; ")
		}
	}
	return media
}

func isToken(text string) bool { return httpguts.ValidHeaderFieldName(text) }

func mediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}

func isJSONType(contentType string) bool {
	media := mediaType(contentType)
	return strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json")
}

// httpCodings is the Content-Encoding for an AMQP content encoding. That often holds a charset or
// "binary", to which servers answer 415.
func httpCodings(encoding string) string {
	if encoding == "" || strings.EqualFold(encoding, "identity") { // HTTP's own word for no coding
		return strings.ToLower(encoding)
	}
	parts := slices.DeleteFunc(coding.Split(encoding), func(part string) bool { return !coding.Transforms(part) })
	return strings.ToLower(strings.Join(parts, ", "))
}
