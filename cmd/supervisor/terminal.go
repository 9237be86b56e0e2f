package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"golang.org/x/term"
)

// terminal writes lines with control characters escaped, since their text may come from a config, a broker or a message.
type terminal struct{ io.Writer }

func (t terminal) line(format string, args ...any) {
	fmt.Fprintln(t, printable(fmt.Sprintf(format, args...)))
}

// printable escapes whatever a terminal would act on instead of showing.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// printJSON also escapes the characters that JSON allows and a terminal would act on.
func printJSON[T any](out terminal, value T) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var text strings.Builder
	for _, r := range string(encoded) {
		if unicode.IsGraphic(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	_, err = fmt.Fprintln(out, text.String())
	return err
}

// isTerminal takes a command's input or one of its outputs.
func isTerminal(stream any) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}
