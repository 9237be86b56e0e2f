package fastcgi

import (
	"bytes"
	"cmp"
	"iter"
	"net"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"amqp-supervisor/internal/transport"
)

// encode gives the records of a request. The body is not copied.
func encode(req *transport.Request, script string, from net.Addr) net.Buffers {
	const responder = 1
	head := appendHeader(make([]byte, 0, len(req.Header)+768), beginRequest, requestID, 8, len(lineBreaks))
	head = append(append(head, 0, responder, 0, 0, 0, 0, 0, 0), lineBreaks...)

	// php-fpm reads each record by itself, so one ends where a variable does.
	var pending []byte
	flush := func(content []byte) {
		for part := range slices.Chunk(content, maxContent) {
			head = append(appendHeader(head, params, requestID, len(part), 0), part...)
		}
	}
	for name, value := range variables(req, script, from) {
		before := len(pending)
		if pending = appendPair(pending, name, value); len(pending) > maxContent {
			flush(pending[:before])
			pending = pending[before:]
		}
	}
	flush(pending)

	records := net.Buffers{appendHeader(head, params, requestID, 0, 0)}
	for part := range slices.Chunk(req.Body, maxContent) {
		records = append(records, appendHeader(nil, stdin, requestID, len(part), 0), part)
	}
	return append(records, appendHeader(nil, stdin, requestID, 0, 0))
}

// variables are those that a web server sets for a front controller. Which script runs depends on
// the config alone, and each header has the prefix HTTP_, so no message can set anything else.
func variables(req *transport.Request, script string, from net.Addr) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		var server url.URL
		for name, value := range req.Header.Fields {
			variable := "HTTP_" + strings.ToUpper(strings.ReplaceAll(string(name), "-", "_"))
			switch variable {
			case "HTTP_CONTENT_TYPE":
				variable = "CONTENT_TYPE"
			case "HTTP_HOST":
				server.Host = string(value)
			}
			if !yield(variable, string(value)) {
				return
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
		} {
			if !yield(variable[0], variable[1]) {
				return
			}
		}
	}
}
