package webhook

import (
	"bytes"
	"compress/gzip"
	"io"
	"testing"
)

func TestScratchCoversWhatARequestBuilds(t *testing.T) {
	plain := bytes.Repeat([]byte("\x00large"), 100_000)
	gzipped := packed(gzip.NewWriter, plain)
	for _, c := range []struct {
		keys, encoding string
		body           []byte
		unpacks        int // bytes on the way to the request's body
		builds         bool
	}{
		{"", "", plain, 0, false},
		{"", "gzip", gzipped, 0, false},
		{"handler: {format: json}", "", plain, 0, true},
		{"batch: {size: 2}", "", plain, 0, true},
		{"handler: {decompress: true}", "gzip", gzipped, len(plain), false},
		{"handler: {decompress: true}", "gzip, gzip", packed(gzip.NewWriter, gzipped), len(gzipped) + len(plain), false},
		{"handler: {decompress: true, format: json}", "gzip", gzipped, len(plain), true},
	} {
		client, messages := newClient(t, nowhere, c.keys), items(published("", c.encoding, c.body))
		want := c.unpacks
		if _, sent := encoded(t, client, messages); c.builds {
			want += len(sent)
		}
		got := client.Scratch(messages[0], len(c.body), func() io.Reader { return bytes.NewReader(c.body) })
		if got < want || got > want+1024 {
			t.Errorf("%s with %q: %d bytes are counted, and %d are taken", c.keys, c.encoding, got, want)
		}
	}
}
