package profile

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	pprof "github.com/google/pprof/profile"
)

// A Profile is a pprof profile, with what went missing on the way to it. The
// same facts are in its comments. Its Write method writes the file that
// "go tool pprof" reads. It shares nothing with the [Builder] that made it.
// Unprintable text and invalid UTF-8 in names and paths are escaped as in Go.
type Profile struct {
	*pprof.Profile

	// Samples is how many samples it sums.
	Samples uint64
	// Lost is how many records the kernel dropped. Most are samples.
	Lost uint64
	// Overflow is how many of the samples came after [Options.MaxBytes] was
	// reached, and so have the stack "[overflow]" and no labels.
	Overflow uint64
	// Warnings say why some addresses have no names or lines. There are at most 100.
	Warnings []error
}

// WriteFolded writes the format of flame-graph tools: a line for each stack,
// with the process and the functions from the outermost in, and then a number.
//
// The number is the sum of one sample type. An empty name means the number of
// samples, of the first event that has any. A semicolon in a name becomes a colon.
func (p *Profile) WriteFolded(w io.Writer, sampleType string) error {
	column, err := p.column(sampleType)
	if err != nil {
		return err
	}
	names := map[*pprof.Location]string{}
	sums := map[string]int64{}
	var stack []byte
	for _, s := range p.Sample {
		if s.Value[column] == 0 {
			continue
		}
		stack = append(stack[:0], foldedText(cmp.Or(strings.Join(s.Label[labelProcess], ""), unknown))...)
		for _, l := range slices.Backward(s.Location) {
			if names[l] == "" {
				names[l] = foldedFrames(l)
			}
			stack = append(stack, names[l]...)
		}
		sums[string(stack)] += s.Value[column]
	}
	out := bufio.NewWriter(w)
	for _, stack := range slices.Sorted(maps.Keys(sums)) {
		fmt.Fprintln(out, stack, sums[stack])
	}
	return out.Flush()
}

func (p *Profile) column(sampleType string) (int, error) {
	var names []string
	for i, t := range p.SampleType {
		used := func(s *pprof.Sample) bool { return s.Value[i] != 0 }
		if t.Type == sampleType || sampleType == "" && slices.ContainsFunc(p.Sample, used) {
			return i, nil
		}
		names = append(names, t.Type)
	}
	if sampleType == "" {
		return 0, nil
	}
	return 0, fmt.Errorf("no sample type %q; the profile has %q", sampleType, names)
}

const unknown = "[unknown]"

// foldedFrames returns the functions at a location, each after a semicolon.
func foldedFrames(l *pprof.Location) string {
	var frames strings.Builder
	for _, line := range slices.Backward(l.Line) {
		frames.WriteString(";" + foldedText(line.Function.Name))
	}
	switch {
	case frames.Len() > 0:
		return frames.String()
	case l.Mapping == nil || l.Mapping.File == "":
		return ";" + unknown
	case l.Mapping.File[0] == '[':
		return ";" + foldedText(l.Mapping.File)
	}
	return ";[" + foldedText(path.Base(l.Mapping.File)) + "]"
}

func foldedText(s string) string { return strings.ReplaceAll(printable(s), ";", ":") }

var unquote = strings.NewReplacer(`\"`, `"`, `\\`, `\`)

// printable escapes unprintable text as in Go. pprof would send it to the terminal
// as it is, and protocol buffers allow only valid UTF-8 in a string.
func printable(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return s
	}
	quoted := strconv.Quote(s)
	return unquote.Replace(quoted[1 : len(quoted)-1])
}

// escape makes the profile's text printable. The labels are made so.
func (p *Profile) escape() {
	each := func(texts ...*string) {
		for _, s := range texts {
			*s = printable(*s)
		}
	}
	each(&p.DefaultSampleType, &p.PeriodType.Type, &p.PeriodType.Unit)
	for _, t := range p.SampleType {
		each(&t.Type, &t.Unit)
	}
	for _, m := range p.Mapping {
		each(&m.File)
	}
	for _, f := range p.Function {
		each(&f.Name, &f.SystemName, &f.Filename)
	}
	for i := range p.Comments {
		each(&p.Comments[i])
	}
}
