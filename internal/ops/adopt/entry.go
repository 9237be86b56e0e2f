package adopt

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"amqp-supervisor/internal/config"
)

// entry is one of a config's queues. It has all its keys itself, with none in defaults, so that the
// file can join a folder and an entry can move to a team's own file.
type entry struct {
	Name       text           `yaml:"name"`
	VHost      text           `yaml:"vhost,omitempty"`
	Type       string         `yaml:"type"`
	Declare    bool           `yaml:"declare"`
	Paused     bool           `yaml:"paused"`
	Single     bool           `yaml:"single_active_consumer,omitempty"`
	Arguments  map[string]any `yaml:"arguments,omitempty"`
	DeadLetter string         `yaml:"dead_letter,omitempty"`
	DeadQueue  text           `yaml:"dead_queue,omitempty"`
	SidePrefix text           `yaml:"side_prefix,omitempty"`
	Retry      retry          `yaml:"retry,omitempty"`
	Handler    handler        `yaml:"handler"`

	notes []string
}

type retry struct {
	Mode string `yaml:"mode"`
}

type handler struct {
	URL string `yaml:"url"`
}

var plainText = regexp.MustCompile(`^[\w/][\w./-]*$`)

// text comes from an export, and is never read as a variable.
type text string

func (t text) MarshalYAML() (any, error) {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: strings.ReplaceAll(string(t), "${", "$${")}
	if !plainText.MatchString(node.Value) {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node, nil
}

// The arguments that the broker compares. With them in the config, the supervisor need not find them
// out by refused declares. No others are copied, since they may hold anything.
var (
	numberArguments = []string{
		"x-consumer-timeout", "x-delivery-limit", "x-max-in-memory-bytes", "x-max-in-memory-length", "x-max-length",
		"x-max-length-bytes", "x-max-priority", "x-message-ttl", "x-queue-version", "x-quorum-initial-group-size",
	}
	textArguments = []string{
		"x-dead-letter-exchange", "x-dead-letter-routing-key", "x-dead-letter-strategy", "x-overflow", "x-queue-leader-locator", "x-queue-mode",
	}
)

func (q *queue) entry(handlerURL string) entry {
	if q.Type == config.TypeStream {
		return entry{
			Name: text(q.Name), VHost: text(q.vhost.VHost), Type: q.Type, Paused: true, Handler: handler{handlerURL},
			notes: []string{"A stream needs a group too, as in stream: {group: billing, start: next}. With no start it is read from its first message."},
		}
	}
	choice := q.chooseDeadLettering()
	e := entry{
		Name: text(q.Name), VHost: text(q.vhost.VHost), Type: q.Type, Paused: true,
		Arguments: q.knownArguments(), DeadQueue: text(choice.deadQueue), Handler: handler{handlerURL}, notes: choice.notes,
	}
	e.Single, _ = q.Arguments["x-single-active-consumer"].Bool()
	if choice.reject {
		e.DeadLetter = config.DeadLetterReject
	}
	if choice.retriesInPlace {
		e.Retry.Mode = config.RetryInMemory
	}
	if prefix := q.claimSidePrefix(choice.deadQueue == ""); prefix != q.Name {
		e.SidePrefix = text(prefix)
	}
	if durable, known := q.Durable.Bool(); known && !durable {
		e.notes = append(e.notes, "It is not durable: after a restart of the broker, its owner must declare it again.")
	}
	if e.Single {
		e.notes = append(e.notes, "The supervisor gets no messages while an older consumer is active.")
	}
	return e
}

func (q *queue) knownArguments() map[string]any {
	arguments := map[string]any{}
	for _, key := range numberArguments {
		if number, is := q.Arguments[key].Int(); is {
			arguments[key] = number
		}
	}
	for _, key := range textArguments {
		if value := q.Arguments[key]; value != nil && string(value) != "null" && len(value.Text()) <= config.MaxNameLength {
			arguments[key] = text(value.Text())
		}
	}
	return arguments
}
