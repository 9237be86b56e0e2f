package webhook

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

func TestPlaceholders(t *testing.T) {
	m := message.Message{RoutingKey: "a/b c+d", Headers: message.Headers{"X-Tenant": []byte("é"), "n": int32(7)}, Properties: message.Properties{Type: "{type}"}}
	for written, want := range map[string]string{
		"/{routing_key}":                       "/a%2Fb%20c%2Bd",
		"/é%2F/v{header:n}.{type}/":            "/%C3%A9%2F/v7.%7Btype%7D/",
		"?t={header:X-Tenant}&k={routing_key}": "/?t=%C3%A9&k=a%2Fb%20c%2Bd",
		`/%7Btype%7D/{type}?f={"a":1}`:         `/%7Btype%7D/%7Btype%7D?f={"a":1}`,
	} {
		req, _ := encoded(t, newClient(t, "http://h"+written, ""), items(m))
		expect.Equal(t, req.RequestURI, want)
	}
	expect.Equal(t, newClient(t, "http://u:p@h/é/{header:n}/x?key=secret&t={type}", "").queue.Handler.URL.String(), "http://h/%C3%A9/{header:n}/x")
}

func TestAURLWithNoPlaceholderIsSentAsNetURLWritesIt(t *testing.T) {
	for _, written := range []string{"", "/", "?", "?a=1", "//a", "/a%2fb", "/é b", "/{id}%2F", "/%7Btype%7D", `/x?q={ping}&f={"a":1}`, "/a#b"} {
		req, _ := encoded(t, newClient(t, "http://h"+written, ""), blank(1))
		expect.Equal(t, req.RequestURI, rig.Must(url.Parse("http://h"+written))(t).RequestURI())
	}
}

func TestAnUnfitValueIsTheMessagesFault(t *testing.T) {
	c := newClient(t, "http://127.0.0.1:1/{header:h}", "")
	for value, says := range map[string]string{"": "missing or empty", ".": `"." or ".."`, "..": `"." or ".."`, strings.Repeat("v", 1025): "longer than 1024 bytes"} {
		got := c.try(items(message.Message{Headers: message.Headers{"h": value}}))
		if !got.IsUnsendable() || !strings.Contains(got.Reason, "{header:h} in handler.url is "+says) {
			t.Errorf("%.10q: got %+v", value, got)
		}
	}
}

func TestWithPlaceholdersA404IsAboutTheMessage(t *testing.T) {
	for keys, want := range map[string]delivery.Outcome{"": delivery.Retry, "handler: {on_status: {404: hold}}": delivery.Hold} {
		m := asking(404, "")
		m[0].Type = "t"
		expect.Equal(t, newClient(t, obliging(t)+"/?t={type}", keys).try(m).Outcome, want)
	}
}

func FuzzPlaceholder(f *testing.F) {
	for _, value := range []string{"../admin", "@evil/", "a?b#c&d=e", "%2e%2e", "\\..\\", "\r\nHost: x", "..;", "{type}", "\x00\xff"} {
		f.Add(value)
	}
	c := newClient(f, "http://h/in/{routing_key}/end?a={routing_key}&b=1", "")
	f.Fuzz(func(t *testing.T, value string) {
		if whyInvalid(value) != "" {
			return
		}
		req, _ := encoded(t, c, items(message.Message{RoutingKey: value}))
		written, _, _ := strings.Cut(req.RequestURI, "?")
		segments := strings.Split(path.Clean(written), "/")
		if len(segments) != 4 {
			t.Fatalf("got %s", req.RequestURI)
		}
		expect.Equal(t, []string{req.Host, segments[1], rig.Must(url.PathUnescape(segments[2]))(t), segments[3]}, []string{"h", "in", value, "end"})
		expect.Equal(t, req.URL.Query(), url.Values{"a": {value}, "b": {"1"}})
	})
}
