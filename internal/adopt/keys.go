package adopt

import "strings"

// keys is a set of routing keys, written as the words of a topic pattern.
type keys []string

var anyKey = keys{"#"}

func pattern(text string) keys {
	if text == "" {
		return nil
	}
	return strings.Split(text, ".")
}

// No word of a key holds a dot, so one sets a literal * or # apart from the wildcard.
const literalMark = "."

func exactly(key string) keys {
	words := pattern(key)
	for i, word := range words {
		if word == "*" || word == "#" {
			words[i] = literalMark + word
		}
	}
	return words
}

// certainty says how many messages of a kind take some way.
type certainty uint8

const (
	never certainty = iota
	maybe
	surely
)

// takes says whether a binding for k takes all, some or none of the keys sent.
func (k keys) takes(sent keys) certainty {
	switch {
	case !k.matches(sent, maybe):
		return never
	case k.matches(sent, surely):
		return surely
	default:
		return maybe
	}
}

func (k keys) matches(sent keys, want certainty) bool {
	tried := map[[2]int]bool{} // or a pattern with many # would take for ever
	var from func(i, j int) bool
	from = func(i, j int) bool {
		bound, given := i < len(k), j < len(sent)
		switch {
		case bound && k[i] == "#", given && sent[j] == "#" && want == maybe:
			if tried[[2]int{i, j}] {
				return false
			}
			tried[[2]int{i, j}] = true
			return bound && from(i+1, j) || given && from(i, j+1)
		case !bound || !given:
			return bound == given
		default:
			return (k[i] == sent[j] || k[i] == "*" && sent[j] != "#" || sent[j] == "*" && want == maybe) && from(i+1, j+1)
		}
	}
	return from(0, 0)
}
