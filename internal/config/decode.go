package config

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
)

// decoder lays documents over typed values, and goes on after an error so that the user
// sees all of them at once.
type decoder struct {
	report
	env      Env
	defaults *Queue // what each queue starts from
}

const (
	// Top-level keys that start so are a home for anchors, as in Compose files.
	anchorPrefix = "x-"
	notAList     = `must be a list; start each entry with "- "`
)

var (
	queueType     = reflect.TypeFor[Queue]()
	argumentsType = reflect.TypeFor[Arguments]()
)

// keyed lists the fields of a struct that are config keys.
func keyed(t reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(reflect.VisibleFields(t), func(f reflect.StructField) bool { return f.Tag.Get("key") == "" })
}

func isSection(t reflect.Type) bool { return t.Kind() == reflect.Struct && t != urlType }

// setDefaults gives every key of a section the value of its default tag.
func (d *decoder) setDefaults(section reflect.Value) {
	for _, field := range keyed(section.Type()) {
		target := section.FieldByIndex(field.Index)
		if text := field.Tag.Get("default"); text != "" {
			d.decode(field.Name, scalar{Text: text, Literal: true}, target, field.Tag)
		} else if isSection(field.Type) {
			d.setDefaults(target)
		}
	}
}

func (d *decoder) decode(path string, node any, target reflect.Value, tag reflect.StructTag) {
	leaf, isLeaf := node.(scalar)
	switch kind := target.Kind(); {
	case isLeaf && leaf.Tag == "!!null": // a key with no value keeps its default
	case kind == reflect.Slice:
		d.decodeList(path, node, target, tag)
	case kind == reflect.Map || isSection(target.Type()):
		mapping, ok := node.(document)
		switch {
		case !ok:
			d.addFrom(leaf.Source, path, "must be a mapping; write its keys, indented, on the lines below it")
		case target.Type() == argumentsType:
			target.Set(reflect.ValueOf(d.arguments(path, mapping, target.Interface().(Arguments))))
		case kind == reflect.Map:
			d.decodeMap(path, mapping, target, tag)
		default:
			d.decodeSection(path, mapping, target)
		}
	case !isLeaf:
		d.add(path, "must be a single value, not a list or a mapping; quote text that starts with [ or {")
	default:
		if text, ok := d.text(path, leaf, target.Type()); ok {
			if err := setScalar(target, text, tag); err != nil {
				d.addFrom(leaf.Source, path, err.Error())
			}
		}
	}
}

// text is for a value of type t.
func (d *decoder) text(path string, leaf scalar, t reflect.Type) (string, bool) {
	if leaf.Literal {
		return leaf.Text, true
	}
	text, err := d.env.expand(leaf.Text)
	if _, isUnset := errors.AsType[unsetError](err); isUnset {
		if standIn, mayLack := d.standInFor(path, leaf, t, err); mayLack {
			return standIn, true
		}
	}
	if err != nil {
		d.addFrom(leaf.Source, path, err.Error())
	}
	return text, err == nil
}

func (d *decoder) decodeSection(path string, mapping document, section reflect.Value) {
	var known []string
	for _, field := range keyed(section.Type()) {
		key := field.Tag.Get("key")
		known = append(known, key)
		if node, present := mapping[key]; present {
			d.decode(join(path, key), node, section.FieldByIndex(field.Index), field.Tag)
		}
	}
	d.chooseSecretOrFile(path, mapping, section)
	for _, key := range slices.Sorted(maps.Keys(mapping)) {
		if slices.Contains(known, key) || path == "" && strings.HasPrefix(key, anchorPrefix) {
			continue
		}
		leaf, _ := mapping[key].(scalar)
		d.addFrom(leaf.Source, join(path, key), "is not a key; "+suggest(key, known))
	}
}

// chooseSecretOrFile handles pairs such as password and password_file. The one that this mapping
// sets clears the other, which may have come from defaults.
func (d *decoder) chooseSecretOrFile(path string, mapping document, section reflect.Value) {
	for _, field := range keyed(section.Type()) {
		if field.Type != secretType {
			continue
		}
		key := field.Tag.Get("key")
		secret := section.FieldByIndex(field.Index)
		file := section.FieldByName(field.Name + "File")
		hasSecret := isGiven(mapping[key]) && !secret.IsZero()
		hasFile := isGiven(mapping[key+"_file"]) && !file.IsZero()
		switch {
		case hasSecret && hasFile:
			d.add(join(path, key), "is set together with %s_file; keep one", key)
		case hasSecret:
			file.SetZero()
		case hasFile:
			secret.SetZero()
		}
	}
}

func isGiven(node any) bool {
	leaf, isLeaf := node.(scalar)
	return isLeaf && leaf.Tag != "!!null"
}

func suggest(key string, known []string) string {
	distance := func(to string) int { return levenshtein.Distance(strings.ToLower(key[:min(len(key), 64)]), to, nil) }
	nearest := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
	if distance(nearest) <= 2 {
		return "did you mean " + nearest + "?"
	}
	return "the keys here are " + strings.Join(known, ", ")
}

func (d *decoder) decodeList(path string, node any, target reflect.Value, tag reflect.StructTag) {
	element := target.Type().Elem()
	items, isList := node.([]any)
	leaf, isLeaf := node.(scalar)
	switch {
	case isLeaf && !isSection(element):
		// One variable can hold a whole list of plain values, separated by commas.
		text, ok := d.text(path, leaf, element)
		if !ok {
			return
		}
		if tag.Get("commas") == "refused" && strings.Contains(text, ",") {
			d.addFrom(leaf.Source, path, `has a comma; write [a, b] for two values, or ["a,b"] for one`)
		}
		for item := range strings.SplitSeq(text, ",") {
			item = strings.TrimSpace(item)
			if item != "" {
				items = append(items, scalar{Text: item, Source: leaf.Source, Literal: true})
			}
		}
	case !isList:
		d.addFrom(leaf.Source, path, notAList)
		return
	}
	list := reflect.MakeSlice(target.Type(), len(items), len(items))
	for i, item := range items {
		if element == queueType {
			list.Index(i).Set(reflect.ValueOf(*d.defaults))
		} else if isSection(element) {
			d.setDefaults(list.Index(i))
		}
		if leaf, _ := item.(scalar); leaf.Tag == "!!null" {
			d.addFrom(leaf.Source, index(path, i), "is empty; fill it in or remove the entry")
		}
		d.decode(index(path, i), item, list.Index(i), tag)
	}
	target.Set(list)
}

// decodeMap adds to a copy, because queues share the maps that they take from defaults.
func (d *decoder) decodeMap(path string, mapping document, target reflect.Value, tag reflect.StructTag) {
	merged := reflect.MakeMap(target.Type())
	for key, value := range target.Seq2() {
		merged.SetMapIndex(key, value)
	}
	written := reflect.MakeMap(target.Type())
	for _, name := range slices.Sorted(maps.Keys(mapping)) {
		key := reflect.New(target.Type().Key()).Elem()
		value := reflect.New(target.Type().Elem()).Elem()
		if err := setMapKey(key, name, tag); err != nil {
			d.add(join(path, name), "%v", err)
			continue
		}
		if written.MapIndex(key).IsValid() {
			d.add(join(path, name), "appears twice, in different spellings; keep one")
		}
		d.decode(join(path, name), mapping[name], value, tag)
		written.SetMapIndex(key, value)
		merged.SetMapIndex(key, value)
	}
	target.Set(merged)
}
