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

// literalMark goes before a * or # that is no wildcard. A dot serves, since no word of a key holds one.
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

// Certainty says how many of the messages with a set of keys reach some queue or exchange.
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

// matches reports whether the pattern k takes all of the keys sent, if want is Surely, or some, if it is Maybe.
func (k Keys) matches(sent Keys, want Certainty) bool {
	tried := map[[2]int]bool{} // or a pattern with many # would take for ever
	var from func(i, j int) bool
	from = func(i, j int) bool {
		moreBound := i < len(k)
		moreSent := j < len(sent)
		switch {
		case moreBound && k[i] == "#", moreSent && sent[j] == "#" && want == Maybe:
			if tried[[2]int{i, j}] {
				return false
			}
			tried[[2]int{i, j}] = true
			return moreBound && from(i+1, j) || moreSent && from(i, j+1)
		case !moreBound || !moreSent:
			return moreBound == moreSent
		default:
			wordMatches := k[i] == sent[j] || k[i] == "*" && sent[j] != "#" || sent[j] == "*" && want == Maybe
			return wordMatches && from(i+1, j+1)
		}
	}
	return from(0, 0)
}
