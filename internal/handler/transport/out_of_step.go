package transport

import (
	"errors"
	"net/http"
	"regexp"
	"time"
)

// These are the words of Python's http.server.
var badRequestLine = regexp.MustCompile(`Bad request syntax|Bad request version|Bad HTTP/0\.9 request type`)

// mayBeOutOfStep judges the answer on a connection that has been used before. See ErrOutOfStep.
func (p *Pool) mayBeOutOfStep(resp *Response, reusable bool, err error) bool {
	if reusable && !p.reuseWorks.Load() { // a store at every request would be contended
		p.reuseWorks.Store(true)
	}
	if reusable || p.protocol.Multiplexes {
		return false
	}
	switch resp.Status {
	case http.StatusBadRequest:
		// Some servers, such as Tomcat, close the connection after their handler's own 400 too.
		return !p.reuseWorks.Load() || badRequestLine.Match(resp.Body)
	case http.StatusRequestURITooLong, http.StatusRequestHeaderFieldsTooLarge, http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
		return true
	default:
		return errors.Is(err, ErrUnreadable)
	}
}

// StopKeeping gives each request a new connection, for as long as one may otherwise be kept.
func (p *Pool) StopKeeping() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keepFrom = time.Now().Add(p.maxAge)
	p.retireIf(func(*conn) bool { return true })
}
