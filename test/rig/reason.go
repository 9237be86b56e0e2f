package rig

import (
	"encoding/json"
	"net/http"
	"net/url"

	"amqp-supervisor/internal/httpapi"
)

// ReasonWithToken is a queue's reason as a caller with the admin token gets it, values from messages included.
func (d *Daemon) ReasonWithToken(name string) string {
	d.t.Helper()
	_, body := d.Call(http.MethodGet, "/healthz?queue="+url.QueryEscape(name), AdminToken)
	var probe httpapi.Probe
	Check(d.t, json.Unmarshal([]byte(body), &probe))
	if len(probe.Queues) != 1 {
		d.t.Fatalf("/healthz says of %s: %s", name, body)
	}
	return probe.Queues[0].Reason
}
