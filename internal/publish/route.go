package publish

import (
	"io"
	"net/http"
	"net/url"
	"strings"

	"amqp-supervisor/internal/message"
)

// Prefix starts the path of every request.
const Prefix = "/publish/"

// ServeHTTP serves POST /publish/NAME and /publish/NAME/ROUTING_KEY.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.serve(w, r)
	// Many clients read no answer until they have sent the whole body. The server's timeout bounds this.
	_, _ = io.Copy(io.Discard, r.Body)
}

func (s *Service) serve(w http.ResponseWriter, r *http.Request) {
	name, key := splitPath(r.URL)
	t, isTaken := s.enter(name)
	if t == nil {
		answer(w, "", refuse(http.StatusNotFound, "no such publish target"))
		return
	}
	id := ""
	failed := notStored(errShuttingDown.Error())
	if isTaken {
		defer t.leave()
		id, failed = t.publish(w, r, key)
	}
	t.counts.add(failed)
	answer(w, id, failed)
}

// splitPath lets a key hold slashes, escaped or not.
func splitPath(u *url.URL) (name, key string) {
	name, key, _ = strings.Cut(strings.TrimPrefix(u.Path, Prefix), "/")
	return name, key
}

// enter finds a target, or returns nil, and has it take a request. One that a reload has just replaced leaves that to its successor.
func (s *Service) enter(name string) (t *target, isTaken bool) {
	for {
		targets := s.targets.Load()
		t = targets.byName[name]
		if t != nil && t.enter() {
			return t, true
		}
		if targets == s.targets.Load() {
			return t, false
		}
	}
}

// publish is a request's whole way. It returns the message's id if the broker has it, or may have it.
func (t *target) publish(w http.ResponseWriter, r *http.Request, key string) (id string, _ *failure) {
	settings := t.settings.Load()
	if failed := settings.admit(r, key); failed != nil {
		return "", failed
	}
	memory, failed := t.reserve(r.Header)
	if failed != nil {
		return "", failed
	}
	defer memory.release()
	publishing, err := parseHeaders(r.Header)
	if err != nil {
		return "", refuse(http.StatusBadRequest, "%v", err)
	}
	due, err := parseDue(r.Header, settings.MaxDelay)
	if err != nil {
		return "", refuse(http.StatusBadRequest, "%v", err)
	}
	if publishing.Body, failed = readBody(w, r, int(settings.MaxBody), memory); failed != nil {
		return "", failed
	}
	failed = t.handOverAt(due, t.link.to.publicationFor(key, publishing), memory)
	if failed != nil && failed.status != http.StatusGatewayTimeout {
		return "", failed
	}
	return publishing.MessageId, failed
}

// admit checks what takes no memory to check.
func (s *settings) admit(r *http.Request, key string) *failure {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	switch {
	case !strings.EqualFold(scheme, "Bearer") || !s.allows(token):
		return refuse(http.StatusUnauthorized, "this target's token is missing or wrong; send Authorization: Bearer TOKEN")
	case s.Queue != "" && key != "":
		return refuse(http.StatusBadRequest, "this target is a queue, and takes no routing key; post to %s%s", Prefix, s.Name)
	case len(key) > message.MaxShortString:
		return refuse(http.StatusBadRequest, "the routing key is %d bytes long; AMQP allows %d", len(key), message.MaxShortString)
	case r.URL.RawQuery != "":
		return refuse(http.StatusBadRequest, "the route takes no query; write a ? in a routing key as %%3F")
	case r.ContentLength > int64(s.MaxBody):
		return bodyTooLarge(int(s.MaxBody))
	default:
		return nil
	}
}
