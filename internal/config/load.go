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
func Load(path string, env Env) (*Config, error) { return LoadMetered(path, env, unmetered) }

// LoadMetered is Load for a process that has to count its memory.
func LoadMetered(path string, env Env, meter Meter) (*Config, error) {
	return load(path, env, meter, report{})
}

// load adds what is wrong to found.
func load(path string, env Env, meter Meter, found report) (*Config, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return loadFolder(path, env, meter, found)
	}
	text, err := readUpTo(path, MaxFileSize)
	if err != nil {
		return nil, err
	}
	return parseMetered(text, env, meter, found)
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
	return parseMetered(text, env, unmetered, report{})
}

func parseMetered(text []byte, env Env, meter Meter, found report) (*Config, error) {
	if len(text) > MaxFileSize {
		return nil, fmt.Errorf("the config is larger than the limit of %d MiB", MaxFileSize>>20)
	}
	file, err := (&converter{meter: meter}).parse(text)
	if err != nil {
		return nil, err
	}
	return build(file, env, found, meter)
}

// build decodes and validates a document, and adds what is wrong with it to found.
func build(file document, env Env, found report, meter Meter) (*Config, error) {
	if err := meterQueues(file, meter); err != nil {
		return nil, err
	}
	ignored, err := override(file, env)
	if err != nil {
		return nil, err
	}

	cfg := &Config{origins: found.origins}
	d := &decoder{report: found, env: env, defaults: &cfg.Defaults}
	root := reflect.ValueOf(cfg).Elem()
	d.setDefaults(root)
	d.decodeSection("", file, root)
	d.validate(cfg)
	if len(d.problems) > 0 {
		return nil, d.allProblems()
	}
	cfg.Lacking = d.lacking
	for _, name := range ignored {
		cfg.Warnings = append(cfg.Warnings, fmt.Sprintf("%q looks like an override but names no key, and is ignored", name))
	}
	cfg.Warnings = append(cfg.Warnings, warnings(cfg)...)
	return cfg, nil
}

// override lays the environment over the file. It returns the variables that look like
// mistyped overrides; those that Kubernetes makes for a Service have no double underscore.
func override(file document, env Env) (ignored []string, err error) {
	keys := map[string]string{}
	collectOverrides(reflect.TypeFor[Config](), nil, keys)
	overrides := document{}
	var displaced []string // password_file where password is overridden, and the reverse
	for _, name := range slices.Sorted(maps.Keys(env)) {
		key, known := keys[name]
		if !known {
			if strings.HasPrefix(name, envPrefix) && strings.Contains(name, "__") {
				ignored = append(ignored, name)
			}
			continue
		}
		overrides[key] = scalar{Text: env[name], Source: position{At: name}, Literal: true}
		counterpart, isFile := strings.CutSuffix(key, "_file")
		if !isFile {
			counterpart = key + "_file"
		}
		if env[name] != "" {
			displaced = append(displaced, counterpart)
		}
	}
	// koanf copies what it is given several times, so it gets only the sections that are overridden.
	sections := document{}
	for key := range overrides {
		name, _, _ := strings.Cut(key, delimiter)
		if section, present := file[name]; present {
			sections[name] = section
			delete(file, name)
		}
	}
	layers := koanf.New(delimiter)
	if err := layers.Load(confmap.Provider(sections, ""), nil); err != nil {
		return nil, err
	}
	for _, key := range displaced {
		layers.Delete(key)
	}
	if err := layers.Load(confmap.Provider(overrides, delimiter), nil); err != nil {
		return nil, err
	}
	maps.Copy(file, layers.Raw())
	return ignored, nil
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
