package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Env looks up an environment variable.
type Env map[string]string

// Environ turns the NAME=value pairs of os.Environ into an Env.
func Environ(pairs []string) Env {
	env := make(Env, len(pairs))
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	return env
}

var reference = regexp.MustCompile(`^\$\{([A-Za-z_][A-Za-z0-9_]*)(:-[^}]*)?\}`)

// expand replaces ${VAR} and ${VAR:-default} in one pass: what a variable holds is never
// expanded again. Its errors name variables but repeat no other text, which may be secret.
func (env Env) expand(text string) (string, error) {
	filled, unset, err := env.fill(text, "")
	if len(unset) > 0 {
		return "", unsetError(unset)
	}
	return filled, err
}

// unsetError names variables.
type unsetError []string

func (e unsetError) Error() string {
	return fmt.Sprintf("needs %s, which is not set in the environment; set it, or write ${%s:-default}", strings.Join(e, " and "), e[0])
}

// fill is expand with a filler for the variables that are not set.
func (env Env) fill(text, filler string) (_ string, unset []string, _ error) {
	var out strings.Builder
	for {
		at := strings.Index(text, "${")
		if at < 0 {
			break
		}
		if at > 0 && text[at-1] == '$' {
			out.WriteString(text[:at] + "{")
			text = text[at+2:]
			continue
		}
		match := reference.FindStringSubmatch(text[at:])
		if match == nil || strings.Contains(match[2], "${") {
			return "", nil, errors.New("has a ${ that starts no variable; write ${NAME}, ${NAME:-default}, or $${ for a literal ${")
		}
		value, isSet := env[match[1]]
		if fallback, ok := strings.CutPrefix(match[2], ":-"); ok && value == "" {
			value = fallback
		} else if !isSet {
			unset = append(unset, match[1])
			value = filler
		}
		out.WriteString(text[:at] + value)
		text = text[at+len(match[0]):]
	}
	return out.String() + text, unset, nil
}
