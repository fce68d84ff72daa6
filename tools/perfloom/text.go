package main

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// An address prints as "0x...", in JSON too, where a number would lose bits.
type address uint64

func (a address) String() string { return "0x" + strconv.FormatUint(uint64(a), 16) }

// MarshalText implements [encoding.TextMarshaler].
//
//nolint:unparam // the interface has the error
func (a address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// A text is a name or path that someone else chose. It prints as [printable]
// makes it. In JSON only invalid UTF-8, which JSON cannot hold, becomes \xNN.
type text string

func (t text) String() string { return printable(string(t)) }

// MarshalText implements [encoding.TextMarshaler].
//
//nolint:unparam // the interface has the error
func (t text) MarshalText() ([]byte, error) {
	return []byte(escape(string(t), func(rune) bool { return true })), nil
}

// printable escapes whatever a terminal would not show as text on one line.
func printable(s string) string { return escape(s, strconv.IsPrint) }

// escape writes invalid UTF-8, and the runes that are not kept, as Go does in a string literal.
func escape(s string, keep func(rune) bool) string {
	var b strings.Builder
	copied := 0
	for i := 0; i < len(s); {
		r, size := utf8.DecodeRuneInString(s[i:])
		if r == utf8.RuneError && size == 1 || !keep(r) {
			quoted := strconv.Quote(s[i : i+size])
			b.WriteString(s[copied:i])
			b.WriteString(quoted[1 : len(quoted)-1])
			copied = i + size
		}
		i += size
	}
	return b.String() + s[copied:]
}

// escapeJSON escapes the unprintable runes that encoding/json lets through in
// strings, such as DEL, the C1 controls and the bidirectional overrides.
func escapeJSON(line []byte) []byte {
	out := make([]byte, 0, len(line))
	for _, r := range string(line) {
		if r < 0x7f || strconv.IsPrint(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}
