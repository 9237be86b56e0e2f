package config

import (
	"reflect"
	"regexp"
	"strings"
	"testing"
)

func TestTheManualHasEveryKeyWithItsDefault(t *testing.T) {
	page := readFile(t, "../../docs/reference/configuration.md")
	defaults := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| (`.*?) \\|(.*?)\\|").FindAllStringSubmatch(page, -1) {
		for key := range strings.SplitSeq(row[1], ", ") {
			defaults[strings.Trim(key, "`")] = strings.NewReplacer("`", "", "[", "", "]", "", " ", "").Replace(row[2])
		}
	}
	var walk func(prefix string, section reflect.Type)
	walk = func(prefix string, section reflect.Type) {
		for _, field := range keyed(section) {
			key := prefix + field.Tag.Get("key")
			switch {
			case field.Type == queueType:
			case key == "queues":
				walk("", queueType)
			case isSection(field.Type):
				walk(key+".", field.Type)
			case field.Type.Kind() == reflect.Slice && isSection(field.Type.Elem()):
				walk(key+"[].", field.Type.Elem())
			default:
				got, listed := defaults[key]
				if want := field.Tag.Get("default"); !listed || want != "" && got != want {
					t.Errorf("docs/reference/configuration.md needs a row for `%s`, with the default %q", key, want)
				}
			}
		}
	}
	walk("", reflect.TypeFor[Config]())
}
