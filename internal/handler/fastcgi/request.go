package fastcgi

import (
	"bytes"
	"cmp"
	"net"
	"net/url"
	"path"
	"slices"
	"strconv"

	"amqp-supervisor/internal/handler/transport"
)

// encoder makes the records of a request, and keeps its memory for the next.
type encoder struct {
	records []byte
	pending []byte // variables that are in no record yet
	name    []byte
}

// encode does not copy the body. The result is valid until the next call.
func (e *encoder) encode(req *transport.Request, script string, from net.Addr) net.Buffers {
	const responder = 1
	e.records = appendHeader(e.records[:0], beginRequest, requestID, 8, len(lineBreaks))
	e.records = append(append(e.records, 0, responder, 0, 0, 0, 0, 0, 0), lineBreaks...)
	e.addVariables(req, script, from)
	e.flush(len(e.pending))
	e.records = appendHeader(e.records, params, requestID, 0, 0)

	parts := make(net.Buffers, 0, 3)
	written := 0 // how much of e.records is in parts
	for content := range slices.Chunk(req.Body, maxContent) {
		e.records = appendHeader(e.records, stdin, requestID, len(content), 0)
		parts = append(parts, e.records[written:], content)
		written = len(e.records)
	}
	e.records = appendHeader(e.records, stdin, requestID, 0, 0)
	return append(parts, e.records[written:])
}

// addVariables adds those that a web server sets for a front controller. Which script runs depends on
// the config alone, and each header has the prefix HTTP_, so no message can set anything else.
func (e *encoder) addVariables(req *transport.Request, script string, from net.Addr) {
	var server url.URL
	for field, value := range req.Header.Fields {
		e.name = appendVariableName(e.name[:0], field)
		add(e, e.name, value)
		if string(field) == "Host" {
			server.Host = string(value)
		}
	}
	client := "127.0.0.1"
	if tcp, is := from.(*net.TCPAddr); is {
		client = tcp.IP.String()
	}
	_, query, _ := bytes.Cut(req.Target, []byte("?"))
	name := "/" + path.Base(script)
	for _, variable := range [...][2]string{
		{"GATEWAY_INTERFACE", "CGI/1.1"}, {"SERVER_PROTOCOL", "HTTP/1.1"}, {"SERVER_SOFTWARE", "amqp-supervisor"},
		{"SERVER_NAME", server.Hostname()}, {"SERVER_PORT", cmp.Or(server.Port(), "80")}, {"REMOTE_ADDR", client},
		{"REQUEST_METHOD", "POST"}, {"REQUEST_SCHEME", "http"}, {"REQUEST_URI", string(req.Target)}, {"QUERY_STRING", string(query)},
		{"CONTENT_LENGTH", strconv.Itoa(len(req.Body))},
		{"SCRIPT_FILENAME", script}, {"SCRIPT_NAME", name}, {"DOCUMENT_URI", name}, {"DOCUMENT_ROOT", path.Dir(script)},
		{"REDIRECT_STATUS", "200"}, // php-cgi runs nothing without it
		{"PHP_VALUE", phpSettings},
	} {
		add(e, variable[0], variable[1])
	}
}

func appendVariableName(out, field []byte) []byte {
	if string(field) != "Content-Type" {
		out = append(out, "HTTP_"...)
	}
	for _, b := range field {
		switch {
		case b == '-':
			b = '_'
		case 'a' <= b && b <= 'z':
			b -= 'a' - 'A'
		}
		out = append(out, b)
	}
	return out
}

// add avoids splitting a variable over two records, since php-fpm reads each record by itself.
func add[T string | []byte](e *encoder, name, value T) {
	before := len(e.pending)
	e.pending = appendPair(e.pending, name, value)
	if len(e.pending) > maxContent {
		e.flush(before)
	}
}

func (e *encoder) flush(count int) {
	for content := range slices.Chunk(e.pending[:count], maxContent) {
		e.records = append(appendHeader(e.records, params, requestID, len(content), 0), content...)
	}
	e.pending = slices.Delete(e.pending, 0, count)
}
