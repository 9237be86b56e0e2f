package config

import (
	"maps"
	"slices"
	"strings"

	"amqp-supervisor/internal/message"
)

const selectorForms = "routing_key, header:NAME or body:PATH"

func isSelector(value string) bool {
	if path, isOfBody := strings.CutPrefix(value, message.BodyPrefix); isOfBody {
		return !slices.ContainsFunc(strings.Split(path, "."), isNoName)
	}
	name, isOfHeader := strings.CutPrefix(value, message.HeaderPrefix)
	return isOfHeader && !isNoName(name) || value == message.RoutingKeySelector
}

func isNoName(name string) bool { return name == "" || name != strings.TrimSpace(name) }

func (r *report) validateSelectors(path string, q *Queue) {
	if q.Ordered() && q.OrderBy != OrderByQueue && !isSelector(q.OrderBy) {
		r.add(path+".order_by", "%q is not a key; write queue, %s", q.OrderBy, selectorForms)
	}
	if q.IDFrom != "" && !isSelector(q.IDFrom) {
		r.add(path+".id_from", "%q is not a selector; write %s", q.IDFrom, selectorForms)
	}
	switch {
	case !q.IsFair() && q.PerKey != PerKey{}:
		r.add(path+".per_key", "needs fair_by, which says what a key is")
	case !q.IsFair():
	case !isSelector(q.FairBy):
		r.add(path+".fair_by", "%q is not a key; write %s", q.FairBy, selectorForms)
	case q.Ordered():
		r.add(path+".fair_by", "cannot go with order_by, since setting messages aside changes their order; drop one")
	}

	r.validateFilter(path+".filter", q.Filter)

	selectors := append([]string{q.OrderBy, q.IDFrom, q.FairBy}, slices.Sorted(maps.Keys(q.Filter))...)
	for _, part := range q.Handler.URL.Target() {
		selectors = append(selectors, part.Placeholder)
	}
	for _, selector := range selectors {
		if strings.HasPrefix(selector, message.BodyPrefix) && !slices.Contains(q.BodySelectors, selector) {
			q.BodySelectors = append(q.BodySelectors, selector)
		}
	}
}
