package load

import (
	"fmt"
	"go/token"
	"regexp"
	"strings"
)

var reservedName = regexp.MustCompile(`(^|_)(reserved|rsvd|res)(_?\d+)?$`)

// goName turns exclude_hv into ExcludeHV.
func (u *unit) goName(cName string) string {
	var name strings.Builder
	for word := range strings.FieldsFuncSeq(cName, func(r rune) bool { return r == '_' }) {
		if spelling, ok := spellings[word]; ok {
			u.used["spelling "+word] = true
			word = spelling
		}
		name.WriteString(capitalize(word))
	}
	return name.String()
}

// typeName turns perf_event_mmap_page into MmapPage.
func (u *unit) typeName(tag string) string {
	if name, ok := typeNames[tag]; ok {
		u.used["type name "+tag] = true
		return name
	}
	return u.goName(strings.TrimPrefix(strings.TrimPrefix(tag, "perf_event_"), "perf_"))
}

// constName returns the C name, made exported if need be. The constants of all
// perf_regs.h share one package, so those that do not name their architecture
// are made to.
func (u *unit) constName(cName string) string {
	if u.family == "" || strings.Contains(cName, "_"+u.family+"_") {
		return capitalize(cName)
	}
	if rest, ok := strings.CutPrefix(cName, "PERF_REG_"); ok {
		return "PERF_REG_" + u.family + "_" + rest
	}
	return u.family + "_" + cName
}

func capitalize(s string) string {
	n := min(len(s), 1)
	return strings.ToUpper(s[:n]) + s[n:]
}

// A scope holds the Go names of a package or a type, each with the place in a
// header that it came from.
type scope map[string]string

// declare adds names, which must be new and fit to export.
func (s scope) declare(pos string, names ...string) error {
	for _, name := range names {
		if !token.IsIdentifier(name) || !token.IsExported(name) {
			return fmt.Errorf("%s: %q cannot be an exported Go name", pos, name)
		}
		if first, ok := s[name]; ok {
			return fmt.Errorf("%s: the Go name %s is taken by %s", pos, name, first)
		}
		s[name] = pos
	}
	return nil
}

// newScope returns a scope that holds names that the emitter itself declares.
func newScope(names ...string) scope {
	s := scope{}
	for _, name := range names {
		s[name] = "the generator"
	}
	return s
}
