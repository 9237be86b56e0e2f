package e2e

import (
	"net/http"
	"testing"
)

func TestStreamWithTwoGroupsAsksForOneOfThem(t *testing.T) {
	s := newScene(t)
	d := s.start("queues: [{name: <Q>, type: stream, stream: {group: b}}, {name: <Q>, type: stream, stream: {group: a}}]")
	hint := "write " + s.q + ":b or " + s.q + ":a"
	for _, command := range [][]string{
		{"dead", "list", s.q}, {"dead", "replay", s.q}, {"dead", "export", s.q}, {"pause", s.q}, {"resume", s.q},
		{"retry", s.q}, {"keys", s.q}, {"seek", s.q, "--to", "first"},
	} {
		out, status := d.CLI(command...)
		equal(t, "the exit status after "+out, status, 1)
		contains(t, out, hint)
	}
	for _, route := range []string{"/healthz", "/api/v1/queues"} {
		status, body := d.Get(route + "?queue=" + s.q)
		equal(t, route, status, http.StatusNotFound)
		contains(t, body, hint)
	}
	out, _ := suite.Binary.Run(t, nil, "send", s.q, "--config", d.Path)
	contains(t, out, hint)
}
