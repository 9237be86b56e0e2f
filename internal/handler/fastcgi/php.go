package fastcgi

import (
	"bytes"
	"fmt"
	"net/http"
	"regexp"

	"amqp-supervisor/internal/handler/transport"
)

// phpSettings keep PHP from sending a 200 before the script has chosen its status, as it does with
// no php.ini at the first warning or output. Errors go to the log instead, where fatal ones are looked for.
// php-fpm keeps these settings in the worker for later requests.
const phpSettings = "display_errors=0\nlog_errors=1\noutput_buffering=1"

var (
	loggedFatal = []*regexp.Regexp{regexp.MustCompile(`PHP message: PHP (Fatal|Parse|Recoverable fatal) error: `)}
	// As text or as HTML, where a script has turned display_errors on again.
	shownFatal = []*regexp.Regexp{
		regexp.MustCompile(`\n(<b>)?(Fatal|Parse|Recoverable fatal) error(</b>)?: `), regexp.MustCompile(` on line (<b>)?\d{1,10}(</b><br />)?\n`),
	}
	// PHP keeps a body above 16 KiB in a file. If it cannot, it warns and runs the script with part of the body, or none.
	noTemporaryFile = []*regexp.Regexp{regexp.MustCompile(`: Unable to create temporary file, Check permissions`)}
	bodyDiscarded   = []*regexp.Regexp{regexp.MustCompile(`: POST data can't be buffered`)}
)

// search finds patterns, one after the other, in a stream that comes in pieces.
type search struct {
	wanted []*regexp.Regexp
	tail   []byte
}

func (s *search) feed(text []byte) {
	const longestMatch = 64
	if s.found() {
		return
	}
	overlap := s.tail[max(len(s.tail)-longestMatch, 0):]
	s.tail = append(s.tail[:0], overlap...)
	s.tail = append(s.tail, text...)
	for !s.found() {
		match := s.wanted[0].FindIndex(s.tail)
		if match == nil {
			return
		}
		s.wanted = s.wanted[1:]
		s.tail = s.tail[match[1]:]
	}
}

func (s *search) found() bool { return len(s.wanted) == 0 }

// failures watches one of a script's streams for errors after which PHP may still answer 200. An ack would lose the message.
type failures struct {
	fatal    search // PHP leaves the status as it is if it shows errors, or the script has set or sent one
	lostBody [2]search
}

func watchFor(fatal []*regexp.Regexp) failures {
	return failures{search{wanted: fatal}, [...]search{{wanted: noTemporaryFile}, {wanted: bodyDiscarded}}}
}

func (f *failures) feed(text []byte) {
	f.fatal.feed(text)
	for i := range f.lostBody {
		f.lostBody[i].feed(text)
	}
}

// contradict reports whether the errors that were found show a status to be wrong. The status is 0 if there was none.
func (f *failures) contradict(status int) bool {
	return f.fatal.found() && status < http.StatusBadRequest || f.lostBody[0].found() || f.lostBody[1].found()
}

// refusals are php-fpm's own answers for a script that it has not run. An application may give
// the same status, but its error output starts with "PHP message".
var refusals = []struct {
	status      int
	errorOutput string
	advice      string
}{
	{http.StatusNotFound, "Primary script unknown", "cannot find the script %q; handler.script must be its path as php-fpm sees it"},
	{http.StatusNotFound, "Unable to open primary script", "cannot open the script %q"},
	{http.StatusForbidden, "Unable to open primary script", "may not read the script %q"},
	{http.StatusForbidden, "Access to the script", "may not run the script %q; see its security.limit_extensions"},
}

func cannotRun(resp *transport.Response, script string) error {
	for _, r := range refusals {
		if resp.Status == r.status && bytes.HasPrefix(resp.ErrorOutput, []byte(r.errorOutput)) {
			return &ScriptError{fmt.Sprintf("php-fpm "+r.advice, script)}
		}
	}
	return nil
}

// ScriptError says why the server does not run the script.
type ScriptError struct{ reason string }

func (e *ScriptError) Error() string { return e.reason }
