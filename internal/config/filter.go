package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"amqp-supervisor/internal/message"
)

// Filter gives for some selectors the values of which a message must have one.
type Filter map[string][]string

func (r *report) validateFilter(path string, filter Filter) {
	for _, selector := range slices.Sorted(maps.Keys(filter)) {
		switch at := join(path, selector); {
		case !isSelector(selector):
			r.add(at, "is not a selector; write %s", selectorForms)
		case len(filter[selector]) == 0:
			r.add(at, `has no value, so every message would be dropped; write one, or [""] for a missing one`)
		case selector == message.RoutingKeySelector:
			if i := slices.IndexFunc(filter[selector], hasWildcardInWord); i >= 0 {
				r.add(at, `%q has * or # inside a word, where it is no wildcard, so the messages that you mean would be dropped; put it between dots, as in "order.*"`,
					filter[selector][i])
			}
		}
	}
}

func hasWildcardInWord(pattern string) bool {
	return slices.ContainsFunc(strings.Split(pattern, "."), func(word string) bool { return len(word) > 1 && strings.ContainsAny(word, "*#") })
}

func filterWarnings(filter Filter) []string {
	var all []string
	for _, selector := range slices.Sorted(maps.Keys(filter)) {
		for _, value := range filter[selector] {
			if selector != message.RoutingKeySelector && (strings.Contains(value, "*") || strings.HasSuffix(value, ".#")) {
				all = append(all, fmt.Sprintf("the filter drops every message whose %s is not the very text %q; only routing_key takes patterns", selector, value))
			}
		}
	}
	return all
}
