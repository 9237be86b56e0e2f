package config

import (
	"net/url"
	"regexp"
	"strings"
)

// PlaceholderType is the one placeholder of a handler's URL that is no selector.
const PlaceholderType = "type"

// Other braces, such as those of JSON in a query, are plain text.
var looksLikePlaceholder = regexp.MustCompile(`\{([A-Za-z][\w-]*(?::[^{}]*)?)\}`)

// TargetPart is escaped text of a URL's path and query, and the placeholder that follows it, if any.
type TargetPart struct{ Text, Placeholder string }

// Target splits the path and query at the placeholders.
func (u URL) Target() []TargetPart {
	parts, _ := u.splitTarget()
	return parts
}

// HasPlaceholders reports whether the URL depends on the message.
func (u URL) HasPlaceholders() bool { return len(u.Target()) > 1 }

// splitTarget also returns what looks like a placeholder and is none.
func (u URL) splitTarget() (parts []TargetPart, unknown []string) {
	if !u.IsSet() {
		return nil, nil
	}
	parts = []TargetPart{{}}
	split := func(written string, escape func(string) string) {
		from := 0
		for _, at := range looksLikePlaceholder.FindAllStringSubmatchIndex(written, -1) {
			name := written[at[2]:at[3]]
			if name != PlaceholderType && !isSelector(name) {
				unknown = append(unknown, written[at[0]:at[1]])
				continue
			}
			last := &parts[len(parts)-1]
			last.Text += escape(written[from:at[0]])
			last.Placeholder = name
			parts = append(parts, TargetPart{})
			from = at[1]
		}
		parts[len(parts)-1].Text += escape(written[from:])
	}
	// net/url sets RawPath only if its own escaping would differ. It escapes braces, so a path with placeholders has one.
	split(u.parsed.RawPath, escapePath)
	if len(parts) == 1 {
		parts[0].Text = (&url.URL{Path: u.parsed.Path, RawPath: u.parsed.RawPath}).RequestURI()
	}
	if u.parsed.RawQuery != "" || u.parsed.ForceQuery {
		split("?"+u.parsed.RawQuery, func(text string) string { return text })
	}
	return parts, unknown
}

var notInPath = regexp.MustCompile(`[^\w.~!$&'()*+,;=:@/%-]`)

// escapePath leaves the escapes that are there already.
func escapePath(written string) string {
	return notInPath.ReplaceAllStringFunc(written, url.PathEscape)
}

// path is the escaped path, with placeholders as they are written.
func (u URL) path() string {
	if u.parsed.RawPath == "" {
		return u.parsed.EscapedPath()
	}
	var path strings.Builder
	for _, part := range u.Target() {
		text, _, isQuery := strings.Cut(part.Text, "?")
		path.WriteString(text)
		if isQuery || part.Placeholder == "" {
			break
		}
		path.WriteString("{" + part.Placeholder + "}")
	}
	return path.String()
}

// hasPlaceholderBeforePath is for text that is no URL.
func hasPlaceholderBeforePath(text string) bool {
	start, _, _ := strings.Cut(strings.Replace(text, "://", "", 1), "/")
	return looksLikePlaceholder.MatchString(start)
}
