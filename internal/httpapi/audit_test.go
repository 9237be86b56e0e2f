package httpapi

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/journal"
	"amqp-supervisor/test/expect"
)

// logged gives the lines with a message, newest first.
func (f *fixture) logged(message string) (lines []journal.Event) {
	for _, event := range f.api.Journal.Events() {
		if event.Message == message {
			lines = append(lines, event)
		}
	}
	return lines
}

func TestEachActionIsLoggedWithItsTokensName(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		f.named = map[string]config.Secret{"ops": "of-ops"}
		actions := []string{"pause", "resume", "retry", "dead/replay", "dead/drop", "dead/import"}
		for _, action := range actions {
			for name, given := range map[string]string{"ops": "of-ops", "admin": token} {
				f.callWith("POST "+orders+"/"+action, "Authorization", "Bearer "+given)
				line := f.logged("action requested")[0]
				expect.Equal(t, line.Queue, "orders")
				expect.Equal(t, strings.HasPrefix(line.Detail, "action: "+action+"; by: "+name+"; client: "), true)
			}
		}
		f.call("GET " + orders + "/dead")
		f.callWith("POST "+orders+"/pause", "Authorization", "Bearer wrong")
		expect.Equal(t, len(f.logged("action requested")), 2*len(actions))
		expect.Equal(t, strings.Contains(f.callWithoutToken("GET /api/v1/queues").body, "by: ops"), false)
	})
}

func TestNamedTokensWorkAlone(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		f.token = ""
		f.named = map[string]config.Secret{"ops": "of-ops", "unset": ""}
		for given, want := range map[string]int{"of-ops": http.StatusOK, "": http.StatusUnauthorized, token: http.StatusUnauthorized} {
			expect.Equal(t, f.callWith("GET "+orders+"/dead", "Authorization", "Bearer "+given).status, want)
		}
		expect.Equal(t, decode[Overview](t, f.call("GET /api/v1/queues").body).Admin, true)
	})
}

func TestRefusedTokensAreLoggedAFewAtATime(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		f.callWithoutToken("GET /api/v1/queues")
		f.callWith("GET /healthz", "Authorization", "Bearer mistyped")
		expect.Equal(t, len(f.logged("admin token refused")), 0)
		for range 100 {
			f.callWith("POST "+orders+"/pause", "Authorization", "Bearer mistyped")
		}
		expect.Equal(t, len(f.logged("admin token refused")), 5)
		time.Sleep(time.Minute)
		f.callWith("GET /api/v1/queues", "Authorization", "Bearer mistyped")
		detail := f.logged("admin token refused")[0].Detail
		expect.Equal(t, strings.HasSuffix(detail, "path: /api/v1/queues; count: 96"), true)
		expect.Equal(t, strings.Contains(detail, "mistyped"), false)
	})
}
