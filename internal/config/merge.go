package config

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

// merger makes one document of a folder's files.
type merger struct {
	report
	merged document
}

func newMerger(found report) *merger {
	found.seen = map[string]bool{}
	found.origins = newOrigins()
	return &merger{found, document{}}
}

func (m *merger) addFile(name string, file document) {
	for _, key := range slices.Sorted(maps.Keys(file)) {
		switch node := file[key]; {
		case strings.HasPrefix(key, anchorPrefix):
		case key == "queues" || key == "exchanges" || key == "publish":
			m.addEntries(name, key, node)
		default:
			m.set(name, "", m.merged, key, node)
		}
	}
}

func (m *merger) addEntries(file, key string, node any) {
	entries, isList := node.([]any)
	if !isList && !isNull(node) {
		m.problems = append(m.problems, Problem{File: file, Path: key, Source: lineOf(node), Message: notAList})
		m.seen[key] = true
	}
	list, _ := m.merged[key].([]any)
	for i, entry := range entries {
		path := index(key, len(list)+i)
		m.origins.entries[path] = listed{file, index(key, i)}
		m.origins.note(file, path, entry)
	}
	m.merged[key] = append(list, entries...)
}

// set lets files share a section, as long as no two of them set the same key.
func (m *merger) set(file, parent string, section document, key string, node any) {
	path := join(parent, key)
	earlier, isTaken := section[key]
	shared, wasSection := earlier.(document)
	more, isSection := node.(document)
	switch {
	case !isTaken || isNull(earlier):
		section[key] = node
		m.origins.note(file, path, node)
	case isNull(node):
	case wasSection && isSection:
		for _, key := range slices.Sorted(maps.Keys(more)) {
			m.set(file, path, shared, key, more[key])
		}
	default:
		m.problems = append(m.problems, Problem{
			File: file, Path: path, Source: lineOf(node),
			Message: "is also set in " + m.origins.keys[path].String() + "; keep it in one file",
		})
	}
}

func isNull(node any) bool {
	leaf, _ := node.(scalar)
	return leaf.Tag == "!!null"
}

// shareExchanges keeps one entry for an exchange that several files list. An entry with
// declare: false leaves the exchange to whoever declares it, and those who do must agree. Their bindings add up.
func (r *report) shareExchanges(exchanges []Exchange) (distinct []Exchange) {
	type kept struct {
		at    int // in distinct
		entry int // in exchanges
	}
	known := map[string]kept{}
	bindings := map[string][]Binding{}
	for i, e := range exchanges {
		bindings[e.Name] = append(bindings[e.Name], e.Bindings...)
		switch first, isKnown := known[e.Name]; {
		case !isKnown:
			known[e.Name] = kept{len(distinct), i}
			distinct = append(distinct, e)
		case !e.Declare:
		case !distinct[first.at].Declare:
			known[e.Name] = kept{first.at, i}
			distinct[first.at] = e
		case !declaredAlike(e, distinct[first.at]):
			r.add(index("exchanges", i)+".name", "%q differs from %s in its type, durable or arguments; make them the same, or set declare: false on one",
				e.Name, r.origins.entry("exchanges", first.entry))
		}
	}
	for i := range distinct {
		distinct[i].Bindings = bindings[distinct[i].Name]
	}
	return distinct
}

func declaredAlike(a, b Exchange) bool {
	return a.Type == b.Type && a.Durable == b.Durable && maps.EqualFunc(a.Arguments, b.Arguments, reflect.DeepEqual)
}
