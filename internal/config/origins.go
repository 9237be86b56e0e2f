package config

import (
	"cmp"
	"strings"
)

// position is where a value was written. Its fields are exported for the same reason as scalar's.
type position struct {
	File string // in a folder
	At   string // "line 7", or the variable that set it
}

func (p position) String() string {
	if p.File == "" || p.At == "" {
		return p.File + p.At
	}
	return p.File + ", " + p.At
}

// listed is an entry of queues or exchanges as its own file counts it.
type listed struct{ file, path string }

// origins traces the key paths of a merged folder back to its files. It is nil for a single file.
type origins struct {
	entries map[string]listed
	keys    map[string]position
	owners  map[string][]string // the files that set keys in each section
}

func newOrigins() *origins {
	return &origins{map[string]listed{}, map[string]position{}, map[string][]string{}}
}

// note records a value and all that is in it.
func (o *origins) note(file, path string, node any) {
	o.keys[path] = position{file, lineOf(node)}
	section := parentOf(path)
	owners := o.owners[section]
	// Files are noted one after another, so this one can only be the last.
	if len(owners) == 0 || owners[len(owners)-1] != file {
		o.owners[section] = append(owners, file)
	}
	switch node := node.(type) {
	case document:
		for key, value := range node {
			o.note(file, join(path, key), value)
		}
	case []any:
		for i, item := range node {
			o.note(file, index(path, i), item)
		}
	}
}

// lineOf gives a list the line of its first entry, and an entry that of its name.
func lineOf(node any) string {
	switch node := node.(type) {
	case scalar:
		return node.Source.At
	case document:
		return lineOf(node["name"])
	case []any:
		if len(node) > 0 {
			return lineOf(node[0])
		}
	}
	return ""
}

func parentOf(path string) string { return path[:max(strings.LastIndexAny(path, ".["), 0)] }

func (o *origins) fileOf(entry string) string {
	if o == nil {
		return ""
	}
	return o.entries[entry].file
}

// entry names one of queues or exchanges in a message.
func (o *origins) entry(list string, i int) string {
	path := index(list, i)
	if o == nil {
		return path
	}
	return o.entries[path].path + " in " + o.keys[path].String()
}

// locate words a problem so that the team that owns the file can find it. source is zero for a
// problem that was found after decoding.
func (o *origins) locate(source position, path, message string) Problem {
	if o == nil {
		return Problem{Path: path, Source: source.At, Message: message}
	}
	file := source.File
	head, _, _ := strings.Cut(path, ".")
	if entry, isListed := o.entries[head]; isListed {
		file = entry.file
		source = o.positionInEntry(head, path, source)
		path = entry.path + path[len(head):]
	} else if source == (position{}) {
		file = o.filesAround(path)
		source = o.keys[path]
	}
	// The source does not repeat a file that the problem names already.
	if source.File == file {
		source.File = ""
	} else if source.At == "" && strings.Contains(file, source.File) {
		source = position{}
	}
	return Problem{File: file, Path: path, Source: source.String(), Message: message}
}

// positionInEntry finds a key of a queue or exchange: in the entry itself, or else in defaults. For a
// key that is in neither, it gives the start of the entry.
func (o *origins) positionInEntry(entry, path string, known position) position {
	var inherited position
	if strings.HasPrefix(entry, "queues[") {
		inherited = o.keys["defaults"+path[len(entry):]]
	}
	start := o.keys[entry]
	found := cmp.Or(known, o.keys[path], inherited, start)
	if found.File == o.entries[entry].file {
		found.At = cmp.Or(found.At, start.At)
	}
	return found
}

// filesAround names all files that set keys in the section at or around path, since a problem
// that no single value shows may come of keys in different files.
func (o *origins) filesAround(path string) string {
	for section := path; section != ""; section = parentOf(section) {
		if _, isList := o.keys[index(section, 0)]; !isList && len(o.owners[section]) > 0 {
			return strings.Join(o.owners[section], " and ")
		}
	}
	return o.keys[path].File
}
