package config

import (
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/knadh/koanf/providers/confmap"
	"github.com/knadh/koanf/v2"
)

// MaxFileSize is the largest config that is read, be it one file or all those of a folder.
const MaxFileSize = 4 << 20

const (
	envPrefix = "SUPERVISOR_"
	// Names and argument keys contain dots, so koanf gets a delimiter that no key has.
	delimiter = "\x00"
)

// Load reads and validates the file or folder at path. An invalid config gives Problems.
func Load(path string, env Env) (*Config, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return loadFolder(path, env)
	}
	text, err := readUpTo(path, MaxFileSize)
	if err != nil {
		return nil, err
	}
	return Parse(text, env)
}

// readUpTo gives one byte more than limit of a file that is larger.
func readUpTo(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, int64(limit)+1))
}

// Parse is Load for text that has been read already.
func Parse(text []byte, env Env) (*Config, error) {
	if len(text) > MaxFileSize {
		return nil, fmt.Errorf("the config is larger than the limit of %d MiB", MaxFileSize>>20)
	}
	file, err := new(converter).parse(text)
	if err != nil {
		return nil, err
	}
	return build(file, env, report{})
}

// build decodes and validates a document, and adds what is wrong with it to found.
func build(file document, env Env, found report) (*Config, error) {
	layers := koanf.New(delimiter)
	if err := layers.Load(confmap.Provider(file, ""), nil); err != nil {
		return nil, err
	}
	ignored, err := override(layers, env)
	if err != nil {
		return nil, err
	}

	cfg := &Config{origins: found.origins}
	d := &decoder{report: found, env: env, defaults: &cfg.Defaults}
	root := reflect.ValueOf(cfg).Elem()
	d.setDefaults(root)
	d.decodeSection("", layers.Raw(), root)
	d.validate(cfg)
	if len(d.problems) > 0 {
		return nil, d.problems
	}
	for _, name := range ignored {
		cfg.Warnings = append(cfg.Warnings, fmt.Sprintf("%q looks like an override but names no key, and is ignored", name))
	}
	cfg.Warnings = append(cfg.Warnings, warnings(cfg)...)
	return cfg, nil
}

// override lays the environment over the file. It returns the variables that look like
// mistyped overrides; those that Kubernetes makes for a Service have no double underscore.
func override(layers *koanf.Koanf, env Env) (ignored []string, err error) {
	keys := map[string]string{}
	collectOverrides(reflect.TypeFor[Config](), nil, keys)
	overrides := document{}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		key, known := keys[name]
		if !known {
			if strings.HasPrefix(name, envPrefix) && strings.Contains(name, "__") {
				ignored = append(ignored, name)
			}
			continue
		}
		overrides[key] = scalar{Text: env[name], Source: position{At: name}, Literal: true}
		twin, isFile := strings.CutSuffix(key, "_file")
		if !isFile {
			twin = key + "_file"
		}
		if env[name] != "" {
			layers.Delete(twin)
		}
	}
	return ignored, layers.Load(confmap.Provider(overrides, delimiter), nil)
}

// collectOverrides maps each variable, such as SUPERVISOR_HTTP__LISTEN, to its key.
func collectOverrides(section reflect.Type, parents []string, keys map[string]string) {
	for _, field := range keyed(section) {
		path := append(slices.Clone(parents), field.Tag.Get("key"))
		switch kind := field.Type.Kind(); {
		case isSection(field.Type):
			collectOverrides(field.Type, path, keys)
		case kind == reflect.Map, kind == reflect.Slice && isSection(field.Type.Elem()):
		default:
			keys[envPrefix+strings.ToUpper(strings.Join(path, "__"))] = strings.Join(path, delimiter)
		}
	}
}
