package docs

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	codeSpan = regexp.MustCompile("`[^`]*`")
	// link matches the target of [text](target), and of the definition [name]: target.
	link        = regexp.MustCompile(`(?:\]\(|^\[[^\]]+\]: +)([^)\s]+)`)
	absoluteURL = regexp.MustCompile(`^[a-z]+:`)
	// mention matches a page or picture under docs/, also at the end of a longer path, as that of an installed package.
	mention = regexp.MustCompile(`\bdocs/[\w/-]+\.(?:md|png)(?:#[\w-]+)?`)
)

// follow says what is wrong with a target, which is a path from the root and may end in an anchor.
func follow(tree fs.FS, target string) error {
	name, anchor, hasAnchor := strings.Cut(target, "#")
	if _, err := fs.Stat(tree, name); err != nil {
		return fmt.Errorf("there is no %s", name)
	}
	if !hasAnchor {
		return nil
	}
	text, err := fs.ReadFile(tree, name)
	if err != nil {
		return err
	}
	if !slices.Contains(parse(string(text)).anchors(), anchor) {
		return fmt.Errorf("%s has no heading #%s", name, anchor)
	}
	return nil
}

func fromRoot(f file, target string) string {
	if strings.HasPrefix(target, "#") {
		return f.name + target
	}
	return path.Join(path.Dir(f.name), target)
}

func checkLinks(tree fs.FS, files []file) (problems []string, checked int) {
	for _, f := range files {
		if !f.isMarkdown() {
			continue
		}
		for i, line := range parse(f.text).lines {
			for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(line, ""), -1) {
				if absoluteURL.MatchString(match[1]) {
					continue
				}
				checked++
				if err := follow(tree, fromRoot(f, match[1])); err != nil {
					problems = append(problems, problem(f, i+1, err.Error()))
				}
			}
		}
	}
	return problems, checked
}

func checkMentions(tree fs.FS, files []file) (problems []string, checked int) {
	for _, f := range files {
		if f.isMarkdown() {
			continue
		}
		for i, line := range strings.Split(f.text, "\n") {
			for _, target := range mention.FindAllString(line, -1) {
				checked++
				if err := follow(tree, target); err != nil {
					problems = append(problems, problem(f, i+1, err.Error()))
				}
			}
		}
	}
	return problems, checked
}

func TestEveryLinkLeadsSomewhere(t *testing.T) { checkRepository(t, checkLinks) }

func TestEveryPageThatCodeNamesExists(t *testing.T) { checkRepository(t, checkMentions) }

const targetPage = "# Keys\n\n## The `dead` queue, again\n\n## Keys\n\n```sh\n# A comment\n```\n"

func TestBrokenLinksAreFound(t *testing.T) {
	for name, c := range map[string]struct{ text, want string }{
		"a page":                   {"[a](../keys.md)", ""},
		"a folder":                 {"[a](../guide/)", ""},
		"a heading":                {"[a](../keys.md#the-dead-queue-again)", ""},
		"a repeated heading":       {"[a](../keys.md#keys-1)", ""},
		"its own heading":          {"# Top\n[a](#top)", ""},
		"a site":                   {"[a](https://example.com/gone.md)", ""},
		"code":                     {"`f[0](x)`\n```\nf[0](x)\n```", ""},
		"a missing page":           {"\n[`a`](keys.md)", "docs/guide/a.md:2: there is no docs/guide/keys.md"},
		"a missing image":          {"![a](../page.png)", "there is no docs/page.png"},
		"a missing definition":     {"[a]: gone.md", "there is no docs/guide/gone.md"},
		"the second of a line":     {"[a](../keys.md) [b](gone.md)", "there is no docs/guide/gone.md"},
		"above the root":           {"[a](../../../keys.md)", "there is no ../keys.md"},
		"a missing heading":        {"[a](../keys.md#routes)", "docs/keys.md has no heading #routes"},
		"a missing own heading":    {"[a](#keys)", "docs/guide/a.md has no heading #keys"},
		"a comment is not a title": {"[a](../keys.md#a-comment)", "no heading #a-comment"},
	} {
		t.Run(name, func(t *testing.T) {
			expectProblem(t, checkLinks, map[string]string{"docs/keys.md": targetPage, "docs/guide/a.md": c.text}, c.want)
		})
	}
}

func TestMentionsOfMissingPagesAreFound(t *testing.T) {
	for name, c := range map[string]struct{ text, want string }{
		"a page":            {"// See docs/keys.md.", ""},
		"a heading":         {"// docs/keys.md#keys has them.", ""},
		"a missing page":    {"\n// See docs/gone.md.", "main.go:2: there is no docs/gone.md"},
		"an installed page": {"file:/usr/share/doc/x/docs/guide/keys.md", "there is no docs/guide/keys.md"},
		"a missing heading": {`"docs/keys.md#routes"`, "no heading #routes"},
	} {
		t.Run(name, func(t *testing.T) {
			expectProblem(t, checkMentions, map[string]string{"docs/keys.md": targetPage, "main.go": c.text}, c.want)
		})
	}
}
