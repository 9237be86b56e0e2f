package config

import (
	"maps"
	"slices"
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
		}
	}
}
