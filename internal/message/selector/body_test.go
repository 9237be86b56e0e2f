package selector

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
)

func read(m *message.Message, selector string, decompress bool) string {
	ReadBody(&config.Queue{BodySelectors: []string{selector}, Handler: config.Handler{Decompress: decompress}}, m, m.OpenBody)
	return m.Select(selector)
}

func TestAPathLeadsToAScalarOrToNothing(t *testing.T) {
	const body = ` {"skip": {"id": [1, {"id": "no"}]}, "id": "a\u00e9\"", "n": {"big": 9007199254740993, "f": -1.50, "yes": true, "none": null},
		"items": [{"sku": "x"}, {"sku": "y"}], "\u0065sc": 1, "*": "star", "last": 7}`
	for path, want := range map[string]string{
		"id": `aé"`, "n.big": "9007199254740993", "n.f": "-1.50", "n.yes": "true", "items.1.sku": "y", "esc": "1", "*": "star", "last": "7",
		"n.none": "", "n": "", "items": "", "items.2.sku": "", "id.more": "", "missing": "", "ID": "", "i*": "",
	} {
		expect.Equal(t, []string{path, read(&message.Message{Body: []byte(body)}, "body:"+path, false)}, []string{path, want})
	}
}

func TestABodyThatIsNoJSONHasNoValues(t *testing.T) {
	for _, body := range []string{"", "id", `text {"id": 1}`, `{"id": "cut`, `{"id": 1x}`, `{"id" 1}`, `{"id": tru}`, `{"a": ` + strings.Repeat("[", 1<<20)} {
		expect.Equal(t, read(&message.Message{Body: []byte(body)}, "body:id", false), "")
	}
}

func TestAValueIsFoundBehindALargeOneButIsNotLargeItself(t *testing.T) {
	m := &message.Message{Body: []byte(`{"large": "` + strings.Repeat("x", 1<<20) + `", "id": 1}`)}
	expect.Equal(t, []string{read(m, "body:id", false), read(m, "body:large", false)}, []string{"1", ""})
}

func TestAPackedBodyIsUnpackedOnlyWithDecompress(t *testing.T) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write([]byte(`{"id": "a"}`))
	writer.Close()
	for decompress, want := range map[bool]string{true: "a", false: ""} {
		m := &message.Message{Body: packed.Bytes(), Properties: message.Properties{ContentEncoding: "gzip"}}
		expect.Equal(t, read(m, "body:id", decompress), want)
	}
}

func TestAFlagIsNoID(t *testing.T) {
	m := &message.Message{Body: []byte(`{"flag": true, "text": "true"}`)}
	read(m, "body:flag", false)
	read(m, "body:text", false)
	expect.Equal(t, []string{m.PublishersID("body:flag"), m.PublishersID("body:text")}, []string{"", "true"})
}

func TestABodyIsReadOnceAndOnlyForASelector(t *testing.T) {
	m := &message.Message{Body: []byte(`{"id": 1}`)}
	opened := 0
	open := func() io.Reader {
		opened++
		return m.OpenBody()
	}
	ReadBody(new(config.Queue), m, open)
	expect.Equal(t, opened, 0)
	for range 2 {
		ReadBody(&config.Queue{BodySelectors: []string{"body:id"}}, m, open)
	}
	expect.Equal(t, opened, 1)
}
