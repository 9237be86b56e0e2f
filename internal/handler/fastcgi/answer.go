package fastcgi

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"math"
	"net/http"
	"net/textproto"
	"strconv"
	"strings"

	"amqp-supervisor/internal/handler/transport"
)

// readAnswer reads to the end of the request. A script may flush its status and
// fail afterwards, so a status counts only once the script has ended.
func readAnswer(in, text *bufio.Reader, bodyLimit func(status int) int64) (transport.Response, error) {
	out := &output{in: in, shown: watchFor(shownFatal), logged: watchFor(loggedFatal)}
	resp, err := parse(out, text, bodyLimit)
	switch {
	case out.err != nil && !errors.Is(out.err, io.EOF):
		resp = transport.Response{}
		err = out.err
	case out.logged.contradict(resp.Status):
		// The partial body is dropped, so that the failure's excerpt shows the error output instead.
		resp = transport.Response{Status: http.StatusInternalServerError, Header: resp.Header}
		err = nil
	case out.shown.contradict(resp.Status):
		resp.Status = http.StatusInternalServerError
		err = nil
	}
	resp.ErrorOutput = out.errorOutput
	return resp, err
}

func parse(out io.Reader, text *bufio.Reader, bodyLimit func(status int) int64) (transport.Response, error) {
	limit := &io.LimitedReader{R: out, N: transport.MaxHeaderBytes}
	text.Reset(limit)
	fields, err := textproto.NewReader(text).ReadMIMEHeader()
	status, valid := statusOf(http.Header(fields))
	switch {
	case err != nil && limit.N <= 0:
		return transport.Response{}, transport.ErrHeadersTooLarge
	case err != nil || !valid:
		return transport.Response{}, errNotFastCGI
	}
	limit.N = math.MaxInt64
	resp := transport.Response{Status: status, Header: http.Header(fields)}
	resp.Body, resp.BodyErr = transport.ReadBody(text, cmp.Or(bodyLimit(status), transport.DrainBytes))
	_, err = io.Copy(io.Discard, out)
	return resp, err
}

// statusOf follows CGI, in which a script that names no status means 200, or 302 with a Location.
func statusOf(header http.Header) (status int, valid bool) {
	code, _, _ := strings.Cut(header.Get("Status"), " ")
	switch {
	case code != "":
		status, _ = strconv.Atoi(code)
		return status, status >= 100 && status <= 999
	case header.Get("Location") != "":
		return http.StatusFound, true
	default:
		return http.StatusOK, true
	}
}
