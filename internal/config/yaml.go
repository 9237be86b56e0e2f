package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A document is what koanf layers: its values are documents, lists ([]any) and scalars.
type document = map[string]any

// A scalar keeps the text as written, so that a password of 0123 or a routing key of 1.10
// is not read as a number first. Its fields are exported because koanf copies by reflection.
type scalar struct {
	Text    string
	Tag     string // the type that YAML gives it, such as !!int
	Source  position
	Literal bool // not subject to ${VAR} expansion
}

// Aliases can make a small file stand for a vast or endless tree.
const (
	maxValues = 1_000_000
	maxText   = 8 * MaxFileSize
	maxDepth  = 24
)

// An unquoted password such as *abc reads as an alias, and the library's error would repeat it.
var unknownAnchor = regexp.MustCompile(`unknown anchor '.*' referenced`)

// Invisible in an editor, and not white space to YAML.
var falseSpace = regexp.MustCompile(`(?m)^ *\t|(^ *|[:-])\x{a0}`)

func (c *converter) syntaxError(err error, text []byte) error {
	missing := "an alias names no anchor"
	if c.file != "" {
		missing += " of this file"
	}
	message := unknownAnchor.ReplaceAllString(err.Error(), missing+"; quote values that start with *")
	if at := falseSpace.FindIndex(text); at != nil {
		message += fmt.Sprintf(" (line %d has a tab or a no-break space; write plain spaces)", bytes.Count(text[:at[0]], []byte("\n"))+1)
	}
	return errors.New(message)
}

func (c *converter) parse(text []byte) (document, error) {
	if err := c.meter(costOfParsing(text)); err != nil {
		return nil, err
	}
	var root *yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var next yaml.Node
		err := decoder.Decode(&next)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, c.syntaxError(err, text)
		}
		if next.Content[0].ShortTag() == "!!null" {
			continue
		}
		if root != nil {
			return nil, fmt.Errorf("line %d: a second YAML document starts here; keep all settings in one", next.Line)
		}
		root = next.Content[0]
	}
	if root == nil {
		return document{}, nil
	}
	if root.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("line %d: the file must be a mapping with keys such as queues", root.Line)
	}
	return c.mapping(root, 0)
}

// converter turns YAML into a document. Its counts go on across the files of a folder, which share the limits.
type converter struct {
	meter        Meter
	values, text int
	file         string // the one being read, in a folder
}

func (c *converter) value(node *yaml.Node, depth int) (any, error) {
	c.text += len(node.Value)
	c.values++
	if c.values > maxValues || c.text > maxText || depth > maxDepth {
		return nil, fmt.Errorf("line %d: with its aliases resolved, the file has more than %d values, %d MiB or %d levels",
			node.Line, maxValues, maxText>>20, maxDepth)
	}
	if err := c.meter(c.costOf(node)); err != nil {
		return nil, err
	}
	switch node.Kind {
	case yaml.AliasNode:
		return c.value(node.Alias, depth)
	case yaml.MappingNode:
		return c.mapping(node, depth)
	case yaml.SequenceNode:
		list := make([]any, len(node.Content))
		for i, item := range node.Content {
			var err error
			if list[i], err = c.value(item, depth+1); err != nil {
				return nil, err
			}
		}
		return list, nil
	default:
		tag := node.ShortTag()
		if !strings.HasPrefix(tag, "!!") {
			return nil, fmt.Errorf("line %d: YAML tags are not supported; quote values that start with an exclamation mark", node.Line)
		}
		if node.Anchor != "" && isBlank(node) {
			return nil, fmt.Errorf("line %d: an anchor has no value; quote values that start with &", node.Line)
		}
		return scalar{Text: node.Value, Tag: tag, Source: position{c.file, "line " + strconv.Itoa(node.Line)}}, nil
	}
}

func (c *converter) costOf(node *yaml.Node) int {
	cost := costPerValue + len(node.Value)
	if node.Kind == yaml.MappingNode {
		cost += costPerMapping
	}
	if c.file != "" {
		cost += costPerOrigin
	}
	return cost
}

func isBlank(node *yaml.Node) bool { return node.ShortTag() == "!!null" && node.Value == "" }

func (c *converter) mapping(node *yaml.Node, depth int) (document, error) {
	merged := document{} // from <<, which the mapping's own keys override
	own := document{}
	for i := 0; i < len(node.Content); i += 2 {
		key := node.Content[i]
		c.text += len(key.Value)
		value, err := c.value(node.Content[i+1], depth+1)
		if err != nil {
			return nil, err
		}
		if key.Kind != yaml.ScalarNode {
			return nil, fmt.Errorf("line %d: a key must be plain text; inside {...} and [...], quote values that hold ${VAR}", key.Line)
		}
		// {a:1} and {a: b,c} have the keys "a:1" and "c". A setting would be lost, and the error for an unknown key could show a secret.
		if node.Style&yaml.FlowStyle != 0 && isBlank(node.Content[i+1]) {
			return nil, fmt.Errorf("line %d: a key inside {...} has no value; put a space after each colon, and quote values that hold a comma", key.Line)
		}
		if key.ShortTag() == "!!merge" {
			if !mergeInto(merged, value) {
				return nil, fmt.Errorf("line %d: << takes a mapping or a list of mappings", key.Line)
			}
			continue
		}
		if _, twice := own[key.Value]; twice {
			return nil, fmt.Errorf("line %d: the key %q appears twice; keep one", key.Line, key.Value)
		}
		own[key.Value] = value
	}
	maps.Copy(merged, own)
	return merged, nil
}

// mergeInto applies a YAML merge key, in which earlier mappings win over later ones.
func mergeInto(merged document, value any) bool {
	sources, isList := value.([]any)
	if !isList {
		sources = []any{value}
	}
	for _, source := range sources {
		mapping, ok := source.(document)
		if !ok {
			return false
		}
		for key, item := range mapping {
			if _, taken := merged[key]; !taken {
				merged[key] = item
			}
		}
	}
	return true
}
