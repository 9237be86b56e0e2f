package e2e

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"amqp-supervisor/test/rig"
)

// onItsSource turns every queue of a config into a stream, if the test is on one. Wait and dead queues keep
// their names. It skips a test that asks for what only a queue has.
func (s *scene) onItsSource(config string) string {
	s.Helper()
	if !s.isOnAStream() {
		return config
	}
	var document yaml.Node
	rig.Check(s.T, yaml.Unmarshal([]byte(config), &document))
	root := document.Content[0]
	s.removeQueueKeys(valueOf(root, "defaults"))
	entries := valueOf(root, "queues").Content
	if len(entries) == 0 {
		s.needsAQueue(readsNoMessage)
	}
	for _, entry := range entries {
		s.removeQueueKeys(entry)
		if valueOf(entry, "side_prefix").IsZero() {
			addKey(entry, "side_prefix", valueOf(entry, "name"))
		}
		addKey(entry, "type", scalar("stream"))
		addKey(entry, "stream", &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{scalar("group"), scalar("g")}})
	}
	return string(rig.Must(yaml.Marshal(&document))(s.T))
}

func (s *scene) removeQueueKeys(entry *yaml.Node) {
	s.Helper()
	if valueOf(entry, "dead_letter").Value == "reject" {
		s.needsAQueue("it has no dead-letter exchange")
	}
	if valueOf(entry, "reply").Value == "true" {
		s.needsAQueue("it gives no replies")
	}
	if valueOf(valueOf(entry, "retry"), "queue_type").Value == "classic" {
		s.needsAQueue("it has no classic wait queues")
	}
	arguments := valueOf(entry, "arguments")
	for pair := range slices.Chunk(arguments.Content, 2) {
		s.requireNoQueueArgument(pair[0].Value)
	}
	removeKey(arguments, "x-delivery-limit")
	removeKey(entry, "single_active_consumer") // as a group always is
	removeKey(entry, "type")
}

// requireNoQueueArgument lets those pass that a test may set in passing, and that a stream can do without.
func (s *scene) requireNoQueueArgument(name string) {
	s.Helper()
	if !slices.Contains([]string{"x-queue-type", "x-delivery-limit", "x-consumer-timeout"}, name) {
		s.needsAQueue("the test is about " + name)
	}
}

// valueOf gives an empty node for a missing key.
func valueOf(mapping *yaml.Node, key string) *yaml.Node {
	if at := indexOf(mapping, key); at >= 0 {
		return mapping.Content[at+1]
	}
	return new(yaml.Node)
}

func removeKey(mapping *yaml.Node, key string) {
	if at := indexOf(mapping, key); at >= 0 {
		mapping.Content = slices.Delete(mapping.Content, at, at+2)
	}
}

func indexOf(mapping *yaml.Node, key string) int {
	for at := 0; at < len(mapping.Content); at += 2 {
		if mapping.Content[at].Value == key {
			return at
		}
	}
	return -1
}

func addKey(mapping *yaml.Node, key string, value *yaml.Node) {
	mapping.Content = append(mapping.Content, scalar(key), value)
}

func scalar(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text} }
