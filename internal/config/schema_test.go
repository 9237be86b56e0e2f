package config

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"unicode"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

var update = flag.Bool("update", false, "write configs/schema.json")

const schemaPath = "../../configs/schema.json"

// schema is the part of JSON Schema, draft 7, that the config needs.
type schema struct {
	Draft       string             `json:"$schema,omitempty"`
	Ref         string             `json:"$ref,omitempty"`
	Description string             `json:"description,omitempty"`
	Default     any                `json:"default,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	Minimum     json.Number        `json:"minimum,omitempty"`
	Maximum     json.Number        `json:"maximum,omitempty"`
	AnyOf       []*schema          `json:"anyOf,omitempty"`
	AllOf       []*schema          `json:"allOf,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Patterns    map[string]*schema `json:"patternProperties,omitempty"`
	Others      any                `json:"additionalProperties,omitempty"` // false or a schema
	Definitions map[string]*schema `json:"definitions,omitempty"`
}

func generateSchema() *schema {
	root := sectionSchema(reflect.TypeFor[Config]())
	root.Draft, root.Description = "http://json-schema.org/draft-07/schema#", "The configuration of supervisor, a RabbitMQ to HTTP gateway."
	root.AnyOf = []*schema{{Required: []string{"queues"}}, {Required: []string{"publish"}}}
	root.Properties["publish"].Items.Required = []string{"name"}
	root.Patterns = map[string]*schema{"^x-": {Description: "A home for YAML anchors."}}
	root.Definitions = map[string]*schema{"queue": sectionSchema(queueType)}
	root.Properties["queues"].Items.Required = []string{"name"}
	root.Properties["exchanges"].Items.Required = []string{"name"}
	root.Definitions["queue"].Properties["bindings"].Items.Required = []string{"exchange"}
	// The loader checks this one by hand, since an argument can stand for it.
	root.Definitions["queue"].Properties["type"] = keySchema(reflect.TypeFor[string](), `enum:"classic,quorum,stream," doc:"Left out, the broker chooses."`)
	return root
}

func sectionSchema(section reflect.Type) *schema {
	s := &schema{Type: []string{"object", "null"}, Properties: map[string]*schema{}, Others: false}
	for _, field := range keyed(section) {
		s.Properties[field.Tag.Get("key")] = keySchema(field.Type, field.Tag)
	}
	return s
}

func keySchema(t reflect.Type, tag reflect.StructTag) *schema {
	s := valueSchema(t, tag)
	s.Description = tag.Get("doc")
	switch text := tag.Get("default"); {
	case text == "":
	case t.Kind() == reflect.Slice:
		s.Default = strings.Split(text, ",")
	case json.Valid([]byte(text)):
		s.Default = json.RawMessage(text)
	default:
		s.Default = text
	}
	return s
}

func valueSchema(t reflect.Type, tag reflect.StructTag) *schema {
	// A pattern applies to strings alone, and a bound to numbers alone.
	textOr := func(pattern string, types ...string) *schema {
		return &schema{Type: append(types, "string", "null"), Pattern: `^\s*(` + pattern + `)\s*$|\$\{`}
	}
	const number = `[-+]?[0-9._]+([eE][-+]?[0-9]+)?`
	switch kind := t.Kind(); {
	case t == queueType:
		return &schema{AllOf: []*schema{{Ref: "#/definitions/queue"}}}
	case isSection(t):
		return sectionSchema(t)
	case t == argumentsType:
		return &schema{Type: []string{"object", "null"}}
	case kind == reflect.Map && t.Key().Kind() == reflect.Int:
		return &schema{Type: []string{"object", "null"}, Patterns: map[string]*schema{"^[2-5][0-9][0-9]$": valueSchema(t.Elem(), tag)}, Others: false}
	case kind == reflect.Map:
		return &schema{Type: []string{"object", "null"}, Others: valueSchema(t.Elem(), tag)}
	case kind == reflect.Slice && isSection(t.Elem()):
		return &schema{Type: []string{"array", "null"}, Items: valueSchema(t.Elem(), tag)}
	case kind == reflect.Slice:
		return &schema{Type: []string{"array", "string", "null"}, Items: valueSchema(t.Elem(), tag)}
	case t == urlType:
		return textOr(`([A-Za-z]+://.+)?`)
	case t == reflect.TypeFor[ManagementURL]():
		return textOr(`([A-Za-z]+://.+)?|`+anyCase("off|false|no"), "boolean")
	case t == durationType:
		return textOr(`([0-9.]+(ns|us|µs|ms|s|m|h))+`)
	case t == byteSizeType:
		return textOr(`[0-9.]+ ?([KkMmGgTt][Ii]?)?[Bb]?`, "integer")
	case t == concurrencyType:
		s := textOr(number+"|"+anyCase("auto"), "integer")
		s.Minimum, s.Maximum = json.Number(tag.Get("min")), json.Number(tag.Get("max"))
		return &schema{AnyOf: []*schema{{Enum: []string{"auto"}}, s}}
	case kind == reflect.Bool:
		return textOr(anyCase("true|false|yes|no|on|off"), "boolean")
	case kind == reflect.Int, kind == reflect.Float64:
		s := textOr(number, map[reflect.Kind]string{reflect.Int: "integer", reflect.Float64: "number"}[kind])
		s.Minimum, s.Maximum = json.Number(tag.Get("min")), json.Number(tag.Get("max"))
		return s
	case tag.Get("enum") != "":
		// The list is what an editor offers.
		choices := strings.Split(tag.Get("enum"), ",")
		return &schema{AnyOf: []*schema{{Enum: choices}, textOr(anyCase(strings.Join(choices, "|")))}}
	default:
		return &schema{Type: []string{"string", "number", "boolean", "null"}}
	}
}

// anyCase stands in for the flag that JSON Schema's patterns lack.
func anyCase(pattern string) string {
	var out strings.Builder
	for _, r := range pattern {
		if unicode.IsLetter(r) {
			out.WriteString("[" + string(r) + string(unicode.ToUpper(r)) + "]")
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func TestSchemaIsInStep(t *testing.T) {
	text, err := json.MarshalIndent(generateSchema(), "", "  ")
	if text = append(text, '\n'); err == nil && *update {
		err = os.WriteFile(schemaPath, text, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	if readFile(t, schemaPath) != string(text) {
		t.Error("configs/schema.json is out of step; run: go test ./internal/config -run TestSchemaIsInStep -update")
	}
}

func TestSchemaAgreesWithTheLoader(t *testing.T) {
	compiled, err := jsonschema.NewCompiler().Compile(schemaPath)
	if err != nil {
		t.Fatal(err)
	}
	env := Env{"RABBITMQ_PASSWORD": "x", "WEBHOOK_SECRET": "whsec_YWJj", "N": "2"}
	for text, valid := range map[string]bool{
		readFile(t, "../../configs/minimal.yaml"):    true,
		readFile(t, "../../configs/production.yaml"): true,

		queueWith(`concurrency: "8", rate_limit: "0.5", paused: "Yes", batch: {max_bytes: 4096}, type: Quorum, retry: null`):      true,
		queueWith(`concurrency: "${N}", paused: "${P:-no}", dead_letter: "${D:-queue}", retry: {delays: "${N}s,1m"}`):             true,
		queueWith(`side_prefix: 2024, handler: {timeout: 1m30s, on_status: {404: dead}, headers: {A: 1}, url: "${U:-http://h}"}`): true,
		"x-shared: &s {concurrency: 2}\n" + queueWith("<<: *s"):                                                                   true,
		queueWith("concurrency: auto, max_concurrency: 32"):                                                                       true, queueWith("concurrency: ' Auto'"): true,

		queueWith("concurrency: -1"): false, queueWith("max_concurrency: auto"): false,
		"log: {}": false, "queues: [{paused: true}]": false, "brokr: {}\n" + oneQueue: false,
		queueWith("concurency: 2"): false, queueWith("concurrency: 0"): false, queueWith("concurrency: many"): false,
		queueWith("type: lazy"): false, queueWith("paused: maybe"): false, queueWith("bindings: [{routing_key: a}]"): false,
		queueWith("retry: {delays: [30]}"): false, queueWith("handler: {timeout: '30'}"): false, queueWith("handler: {url: h/x}"): false,
		queueWith("handler: {on_status: {404: drop}}"): false, queueWith("handler: {on_status: {4xx: dead}}"): false,
	} {
		var tree any
		if err := yaml.Unmarshal([]byte(text), &tree); err != nil {
			t.Fatal(err)
		}
		schemaErr := compiled.Validate(withTextKeys(tree))
		if _, loadErr := Parse([]byte(text), env); (schemaErr == nil) != valid || (loadErr == nil) != valid {
			t.Errorf("%s\nwant valid: %t\nschema: %v\nloader: %v", text, valid, schemaErr, loadErr)
		}
	}
}

// withTextKeys reads {404: dead} as an editor does.
func withTextKeys(node any) any {
	switch node := node.(type) {
	case map[any]any:
		converted := map[string]any{}
		for key, value := range node {
			converted[fmt.Sprint(key)] = value
		}
		return withTextKeys(converted)
	case map[string]any:
		for key := range node {
			node[key] = withTextKeys(node[key])
		}
	case []any:
		for i := range node {
			node[i] = withTextKeys(node[i])
		}
	}
	return node
}
