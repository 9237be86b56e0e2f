package rig

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

// ManagementURL is the management API of a broker that was started with one.
func (b *Broker) ManagementURL() string { return "http://" + b.managementAddr }

// Manage calls the management API as guest, which is far quicker than rabbitmqctl.
func (b *Broker) Manage(t testing.TB, method, path, body string) string {
	t.Helper()
	req := Must(http.NewRequest(method, b.ManagementURL()+"/api/"+path, strings.NewReader(body)))(t)
	req.SetBasicAuth("guest", "guest")
	req.Header.Set("Content-Type", "application/json")
	resp, err := client.Do(req)
	Check(t, err)
	defer resp.Body.Close()
	answer := string(Must(io.ReadAll(resp.Body))(t))
	if resp.StatusCode/100 != 2 {
		t.Fatalf("%s %s: %s %s", method, path, resp.Status, answer)
	}
	return answer
}

// SetPolicy gives the queues that match pattern a definition in JSON, at priority 0.
func (b *Broker) SetPolicy(t testing.TB, vhost, name, pattern, definition string) {
	t.Helper()
	b.Manage(t, http.MethodPut, policyPath(vhost, name), fmt.Sprintf(`{"pattern": %q, "definition": %s, "apply-to": "queues"}`, pattern, definition))
}

// ClearPolicy removes a policy.
func (b *Broker) ClearPolicy(t testing.TB, vhost, name string) {
	t.Helper()
	b.Manage(t, http.MethodDelete, policyPath(vhost, name), "")
}

func policyPath(vhost, name string) string {
	return "policies/" + url.PathEscape(vhost) + "/" + url.PathEscape(name)
}

// AddUser adds a user who may read the management API, with permissions on one virtual host.
func (b *Broker) AddUser(t testing.TB, vhost, user, password, configure, write, read string) {
	t.Helper()
	b.Manage(t, http.MethodPut, "users/"+user, fmt.Sprintf(`{"password": %q, "tags": "management"}`, password))
	b.Manage(t, http.MethodPut, "permissions/"+url.PathEscape(vhost)+"/"+user, fmt.Sprintf(`{"configure": %q, "write": %q, "read": %q}`, configure, write, read))
}

// SetUserLimit sets max-connections or max-channels. A negative value lifts the limit.
func (b *Broker) SetUserLimit(t testing.TB, user, limit string, value int) {
	t.Helper()
	b.Manage(t, http.MethodPut, "user-limits/"+user+"/"+limit, fmt.Sprintf(`{"value": %d}`, value))
}
