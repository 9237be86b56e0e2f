package fastcgi

import (
	"bytes"
	"fmt"
	"net/http"
	"regexp"

	"amqp-supervisor/internal/transport"
)

// The end of the output is kept this far back, which has room for a stack trace.
const tailSize = 64 << 10

var (
	loggedFatal = regexp.MustCompile(`PHP message: PHP (Fatal|Parse|Recoverable fatal) error: `)
	// With display_errors, as text or as HTML. It is the last output, since the script ends there.
	shownFatal    = regexp.MustCompile(`(?m)^(<b>)?(Fatal|Parse|Recoverable fatal) error(</b>)?: `)
	shownFatalEnd = regexp.MustCompile(` on line (<b>)?\d+(</b><br />)?\n$`)
)

// fatalErrors watches for a script's death. PHP answers 200 for one if it shows errors, as it does
// with no php.ini, or has sent output already. Taking that for success would lose the message.
type fatalErrors struct {
	logged    bool
	errorTail []byte // a line may be split between records
	tail      []byte
}

func (f *fatalErrors) sawErrorOutput(text []byte) {
	const longestMatch = 64
	f.errorTail = append(lastBytes(f.errorTail, longestMatch), text...)
	f.logged = f.logged || loggedFatal.Match(f.errorTail)
}

func (f *fatalErrors) sawOutput(text []byte) {
	if len(f.tail) > 2*tailSize {
		f.tail = append(f.tail[:0], lastBytes(f.tail, tailSize)...)
	}
	f.tail = append(f.tail, text...)
}

func (f *fatalErrors) happened() bool {
	const longestEnd = 64
	return f.logged || shownFatalEnd.Match(lastBytes(f.tail, longestEnd)) && shownFatal.Match(f.tail)
}

func lastBytes(text []byte, count int) []byte { return text[max(len(text)-count, 0):] }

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
