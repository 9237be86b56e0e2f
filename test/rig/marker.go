package rig

import (
	"slices"
	"strings"
)

// To tell clusters apart, each publishing connection starts one consumer and publishes one
// message, and a further connection is made now and then. These counts leave that out.

// QueueTags lists every tag so far of a consumer of a queue.
func (p *Proxy) QueueTags() []string {
	return slices.DeleteFunc(p.Tags(), isMarker)
}

func isMarker(tag string) bool { return strings.HasSuffix(tag, "-marker") }

// Publishes counts the messages that clients have published.
func (p *Proxy) Publishes() int {
	markers := len(p.Tags()) - len(p.QueueTags())
	return max(p.Count(BasicPublish)-markers, 0)
}

// LastingConnections lists the names of the open connections, sorted.
func (p *Proxy) LastingConnections() []string {
	return slices.DeleteFunc(p.Connections(), func(name string) bool { return name == "" || strings.HasSuffix(name, "checking the cluster") })
}
