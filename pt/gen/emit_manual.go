package main

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// The table of packets goes between two marks in a page of the manual.
const (
	manualPath = "../docs/packets.md"
	startMark  = "<!-- pt/gen writes the table below. -->\n"
	endMark    = "<!-- End of the table. -->\n"
)

// emitManual returns the page with its table brought up to date.
func emitManual(m model, page []byte) ([]byte, error) {
	before, rest, _ := bytes.Cut(page, []byte(startMark))
	_, after, ok := bytes.Cut(rest, []byte(endMark))
	if !ok {
		return nil, fmt.Errorf("%s lacks the marks %q and %q", manualPath, startMark, endMark)
	}
	table := []byte(startMark + "\n| Kind | What it does | Layouts | Bytes | Fields |\n|---|---|---|---|---|\n")
	for _, p := range m {
		table = fmt.Appendf(table, "| `%s` | %s | %s | %s | %s |\n", p.name, p.doc, p.layoutList(), p.sizeList(), p.fieldList())
	}
	return slices.Concat(before, table, []byte("\n"+endMark), after), nil
}

// maxListed is the number of layouts past which the manual shows the first few.
const maxListed = 6

func (p *packet) layoutList() string {
	var list []string
	for _, f := range p.forms {
		list = append(list, "`"+f.bits+"`")
	}
	if len(list) > maxListed {
		list = append(list[:maxListed/2], "and so on")
	}
	return strings.Join(list, "<br>")
}

func (p *packet) sizeList() string {
	var list []string
	for _, f := range p.forms {
		list = append(list, fmt.Sprint(f.size()))
	}
	if len(list) > maxListed {
		return list[0] + " to " + list[len(list)-1]
	}
	return strings.Join(slices.Compact(list), ", ")
}

func (p *packet) fieldList() string {
	switch p.style {
	case branches:
		return "`TNT()`"
	case address:
		return "`IP()`, `Compression()`"
	}
	var list []string
	for _, r := range p.results {
		entry := r.name
		if r.letter != 0 {
			entry += " = `" + string(r.letter) + "`"
		}
		if r.shift != 0 {
			entry += fmt.Sprint(" << ", r.shift)
		}
		list = append(list, entry)
	}
	return strings.Join(list, ", ")
}
