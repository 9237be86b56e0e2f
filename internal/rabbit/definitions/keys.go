package definitions

import (
	"slices"
	"strings"
)

// Keys is a set of routing keys, written as the words of a topic pattern.
type Keys []string

// Pattern is the set of keys that a topic pattern matches.
func Pattern(text string) Keys {
	if text == "" {
		return nil
	}
	return strings.Split(text, ".")
}

// No word of a key holds a dot, so one sets a literal * or # apart from the wildcard.
const literalMark = "."

// Exactly is the set of one key.
func Exactly(key string) Keys {
	words := Pattern(key)
	for i, word := range words {
		if word == "*" || word == "#" {
			words[i] = literalMark + word
		}
	}
	return words
}

// String gives the key or the pattern as it is written in a binding.
func (k Keys) String() string {
	words := make([]string, len(k))
	for i, word := range k {
		words[i] = strings.TrimPrefix(word, literalMark)
	}
	return strings.Join(words, ".")
}

// IsPattern reports whether the set has more than one key.
func (k Keys) IsPattern() bool { return slices.Contains(k, "*") || slices.Contains(k, "#") }

// Certainty says how many messages of a kind take some way.
type Certainty uint8

// None of them, some, or all.
const (
	Never Certainty = iota
	Maybe
	Surely
)

// takes says whether a binding for k takes all, some or none of the keys sent.
func (k Keys) takes(sent Keys) Certainty {
	switch {
	case !k.matches(sent, Maybe):
		return Never
	case k.matches(sent, Surely):
		return Surely
	default:
		return Maybe
	}
}

func (k Keys) matches(sent Keys, want Certainty) bool {
	tried := map[[2]int]bool{} // or a pattern with many # would take for ever
	var from func(i, j int) bool
	from = func(i, j int) bool {
		bound, given := i < len(k), j < len(sent)
		switch {
		case bound && k[i] == "#", given && sent[j] == "#" && want == Maybe:
			if tried[[2]int{i, j}] {
				return false
			}
			tried[[2]int{i, j}] = true
			return bound && from(i+1, j) || given && from(i, j+1)
		case !bound || !given:
			return bound == given
		default:
			return (k[i] == sent[j] || k[i] == "*" && sent[j] != "#" || sent[j] == "*" && want == Maybe) && from(i+1, j+1)
		}
	}
	return from(0, 0)
}
