package docs

import (
	"fmt"
	"regexp"
	"strings"
)

// A page is a Markdown file, split into its prose and its fenced blocks of code.
type page struct {
	// lines has every line of the file, with those of the blocks left empty.
	lines  []string
	blocks []block
}

type block struct {
	line int
	// label is what follows the opening fence, such as "yaml".
	label string
	text  string
}

func parse(text string) page {
	var p page
	inBlock := false
	for line := range strings.Lines(text) {
		label, isFence := strings.CutPrefix(strings.TrimSpace(line), "```")
		prose := ""
		switch {
		case isFence && inBlock:
			inBlock = false
		case isFence:
			inBlock = true
			p.blocks = append(p.blocks, block{line: len(p.lines) + 1, label: strings.TrimSpace(label)})
		case inBlock:
			p.blocks[len(p.blocks)-1].text += line
		default:
			prose = strings.TrimSpace(line)
		}
		p.lines = append(p.lines, prose)
	}
	return p
}

var (
	heading     = regexp.MustCompile(`^#+ +(.*)`)
	punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// anchors names the headings as GitHub does.
func (p page) anchors() []string {
	var anchors []string
	seen := map[string]int{}
	for _, line := range p.lines {
		match := heading.FindStringSubmatch(line)
		if match == nil {
			continue
		}
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		anchor := strings.ReplaceAll(words, " ", "-")
		repeats := seen[anchor]
		seen[anchor]++
		if repeats > 0 {
			anchor = fmt.Sprintf("%s-%d", anchor, repeats)
		}
		anchors = append(anchors, anchor)
	}
	return anchors
}
