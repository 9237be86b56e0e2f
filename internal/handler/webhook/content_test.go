package webhook

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/message/coding"
	"amqp-supervisor/test/expect"
)

func packed[W io.WriteCloser](open func(io.Writer) W, body []byte) []byte {
	var out bytes.Buffer
	w := open(&out)
	_, _ = w.Write(body)
	w.Close()
	return out.Bytes()
}

func published(contentType, encoding string, body []byte) message.Message {
	return message.Message{Body: body, Properties: message.Properties{ContentType: contentType, ContentEncoding: encoding}}
}

func TestContentEncodingHasOnlyCodings(t *testing.T) {
	c := newClient(t, nowhere, "")
	for encoding, want := range map[string]string{
		"UTF-8": "", "utf8": "", "binary": "", "ISO-8859-1": "", "identity": "identity", "a\r\nb": "", "application/json": "",
		"gzip": "gzip", "gzip:UTF-8": "gzip", "gzip, UTF-8": "gzip", "GZIP": "gzip", "deflate:utf-8": "deflate", "gzip,br": "gzip, br", "snappy": "snappy",
	} {
		req, _ := encoded(t, c, items(published("", encoding, nil)))
		expect.Equal(t, req.Header.Get("Content-Encoding"), want)
		expect.Equal(t, req.Header.Get("X-Amqp-Content-Encoding") != "", encoding != want)
	}
}

func TestContentTypeIsValidOrTheDefault(t *testing.T) {
	const fallback = "application/json"
	for _, format := range []string{"raw", "cloudevents"} {
		c := newClient(t, nowhere, "handler: {default_content_type: application/json, format: "+format+"}")
		for written, want := range map[string]string{
			"": fallback, "json": fallback, "a/b c": fallback, "é/é": fallback,
			"text/plain; charset=latin1": "text/plain; charset=latin1", " text/xml; ": "text/xml", "text/xml; charset": "text/xml", "text/xml; a=\n": "text/xml",
		} {
			req, _ := encoded(t, c, items(published(written, "", nil)))
			expect.Equal(t, req.Header.Get("Content-Type"), want)
			expect.Equal(t, req.Header.Get("X-Amqp-Content-Type") != "", written != "" && written != want)
		}
	}
	for _, keys := range []string{"handler: {format: json, ", "batch: {size: 2}, handler: {"} {
		_, body := encoded(t, newClient(t, nowhere, keys+"default_content_type: application/json}"), items(published("", "", []byte(`{"a":1}`))))
		expect.Equal(t, strings.Contains(string(body), `"properties":{},"headers":{},"body":{"a":1}`), true)
	}
}

func TestDecompress(t *testing.T) {
	c := newClient(t, nowhere, "handler: {decompress: true, signing_secrets: [whsec_a2V5]}")
	plain, large := []byte(`{"a":1}`), bytes.Repeat([]byte("large"), unpackedAtOnce)
	gzipped := packed(gzip.NewWriter, plain)
	celery := published("", "utf-8", packed(zlib.NewWriter, plain))
	celery.Headers = message.Headers{"compression": "application/x-gzip"}
	for _, row := range []struct {
		message.Message
		want    []byte
		codings string
	}{
		{published("", "UTF-8", plain), plain, ""},
		{published("", "gzip:UTF-8", gzipped), plain, ""},
		{published("", "deflate", packed(zlib.NewWriter, large)), large, ""},
		{published("", "gzip, deflate, utf-8", packed(zlib.NewWriter, gzipped)), plain, ""},
		{published("", "br, gzip", gzipped), plain, "br"},
		{published("", "gzip, br", plain), plain, "gzip, br"},
		{celery, plain, ""},
	} {
		batch := items(row.Message)
		req, body := encoded(t, c, batch)
		expect.Equal(t, []bool{bytes.Equal(body, row.want), bytes.Equal(batch[0].Body, row.Body)}, []bool{true, true})
		expect.Equal(t, []string{req.Header.Get("Content-Encoding"), req.Header.Get("Webhook-Signature"), batch[0].ContentEncoding}, []string{row.codings, sign("key", req, body), row.ContentEncoding})
	}
}

func TestABodyThatCannotBeUnpackedIsTheMessagesFault(t *testing.T) {
	c := newClient(t, nowhere, "handler: {decompress: true}")
	good := packed(gzip.NewWriter, []byte("body"))
	// Members of a gzip stream add up.
	largest := bytes.Repeat(packed(gzip.NewWriter, make([]byte, coding.MaxUnpackedSize/64)), 64)
	if content, err := c.contentOf(items(published("", "gzip", largest))[0]); len(content.body) != coding.MaxUnpackedSize {
		t.Errorf("the largest: %v", err)
	}
	for says, bodies := range map[string][][]byte{
		"gzip body: it is corrupt":        {nil, []byte("plain"), good[:len(good)-1], append(bytes.Clone(good[:len(good)-5]), "wrong"...)},
		"larger than the limit of 64 MiB": {append(largest, good...)},
	} {
		for _, body := range bodies {
			if got := c.try(items(published("", "gzip", body))); !got.IsUnsendable() || !strings.Contains(got.Reason, says) {
				t.Errorf("%.20q: got %+v", body, got)
			}
		}
	}
}

func TestABatchIsSizedUnpackedAndKeepsNoUnpackedBody(t *testing.T) {
	text := []byte(`"` + strings.Repeat("x", 10_000) + `"`)
	batch := items(published("application/json", "gzip:UTF-8", packed(gzip.NewWriter, text)), published("", "gzip", nil))
	// As before a reload.
	expect.Equal(t, newClient(t, nowhere, "batch: {size: 2}").BatchSize(batch[0]) < len(text), true)

	c := newClient(t, nowhere, "batch: {size: 2}, handler: {decompress: true}")
	expect.Equal(t, c.Send(t.Context(), delivery.Request{Messages: batch}).Outcome, delivery.Dead)
	size := c.BatchSize(batch[0])
	_, body := encoded(t, c, batch[:1])
	var got []struct {
		Properties map[string]string
		Body       json.RawMessage
	}
	expect.Equal(t, json.Unmarshal(body, &got), nil)
	expect.Equal(t, []bool{bytes.Equal(got[0].Body, text), len(body) <= size, batch[0].Encoded.Start == nil, c.BatchSize(batch[1]) > int(c.queue.Batch.MaxBytes)}, []bool{true, true, true, true})
	expect.Equal(t, got[0].Properties["content_encoding"], "UTF-8")
}
