package config

import (
	"fmt"
	"strconv"
	"strings"
)

// Problem is one thing wrong with a config.
type Problem struct {
	File    string // in a folder, the file or files that have the key
	Path    string // such as queues[2].handler.url, counted within File
	Source  string // the line or variable, where known
	Message string
}

func (p Problem) String() string {
	text := p.Path + ": " + p.Message
	if p.File != "" {
		text = p.File + ": " + text
	}
	if p.Source != "" {
		text += " (" + p.Source + ")"
	}
	return text
}

// Problems is every error found in a config.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// The problems of a failed reload are kept, logged and served, so there must not be megabytes of them.
const maxProblems = 200

// report collects problems, one for each path: a value that could not be read is not
// reported again as missing.
type report struct {
	problems Problems
	leftOut  int
	seen     map[string]bool
	origins  *origins // nil for a single file

	mayLack bool // a secret that cannot be had is no problem
	lacking []Lack
}

func (r *report) add(path, format string, args ...any) {
	r.addFrom(position{}, path, fmt.Sprintf(format, args...))
}

func (r *report) addFrom(source position, path, message string) {
	if r.seen[path] {
		return
	}
	if r.seen == nil {
		r.seen = map[string]bool{}
	}
	r.seen[path] = true
	if len(r.problems) >= maxProblems {
		r.leftOut++
		return
	}
	r.problems = append(r.problems, r.origins.locate(source, path, message))
}

func (r *report) allProblems() Problems {
	if r.leftOut == 0 {
		return r.problems
	}
	return append(r.problems, Problem{Path: "and so on", Message: fmt.Sprintf("%d more problems are left out", r.leftOut)})
}

// shown escapes the control characters of a key or a file's name.
func shown(name string) string {
	if quoted := strconv.Quote(name); quoted != `"`+name+`"` {
		return quoted
	}
	return name
}

// join extends a key path.
func join(path, key string) string {
	if path == "" {
		return shown(key)
	}
	return path + "." + shown(key)
}

func index(path string, i int) string { return path + "[" + strconv.Itoa(i) + "]" }
