package headers

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
)

// An Addition is one declaration to add to the text of a header. Since the
// result is C, a compiler can check it like any other header. No line moves,
// so that errors still point into the file on disk.
type Addition struct {
	name  string
	apply func(text string) (string, error)
}

// Amend returns f with the additions made. One that f has already, or for
// which f has no place, is an error.
func Amend(f File, additions ...Addition) (File, error) {
	text := string(f.Text)
	var errs []error
	for _, a := range additions {
		if regexp.MustCompile(`\b` + a.name + `\b`).Match(f.Text) {
			errs = append(errs, fmt.Errorf("%s is stale: %s has it already", a.name, f.Path))
		} else if amended, err := a.apply(text); err != nil {
			errs = append(errs, fmt.Errorf("%s has no place in %s: %w", a.name, f.Path, err))
		} else {
			text = amended
		}
	}
	return File{f.Path, []byte(text)}, errors.Join(errs...)
}

// Macro adds a #define.
func Macro(name string, value int) Addition {
	return Addition{name, func(text string) (string, error) {
		return fmt.Sprintf("%s#define %s %d\n", text, name, value), nil
	}}
}

// Field adds a field of a struct after another.
func Field(name, cType, after string) Addition {
	return insert(name, `\b`+after+`\s*;`, "${0} "+cType+" "+name+";", "field "+after)
}

// Enumerator adds an enumerator before another.
func Enumerator(name, value, before string) Addition {
	return insert(name, `(?m)^([^*\n]*)\b(`+before+`\s*[,=])`, "${1}"+name+" = "+value+", ${2}", "enumerator "+before)
}

// insert replaces the only match of a pattern, which is the given anchor.
func insert(name, pattern, replacement, anchor string) Addition {
	return Addition{name, func(text string) (string, error) {
		re := regexp.MustCompile(pattern)
		if n := len(re.FindAllStringIndex(text, -1)); n != 1 {
			return "", fmt.Errorf("%s occurs %d times, not once", anchor, n)
		}
		return re.ReplaceAllString(text, replacement), nil
	}}
}

// Bitfield carves a bitfield out of a reserved one, on the side where the
// others are. Where the header declares a run once for each byte order, that
// is the left in one and the right in the other.
func Bitfield(name string, width int, reserved string) Addition {
	return Addition{name, func(text string) (string, error) {
		re := regexp.MustCompile(`\b` + reserved + `[ \t]*:[ \t]*(\d+)[ \t]*([,;])`)
		var err error
		if !re.MatchString(text) {
			err = fmt.Errorf("there is no bitfield %s", reserved)
		}
		text = re.ReplaceAllStringFunc(text, func(old string) string {
			m := re.FindStringSubmatch(old)
			had, _ := strconv.Atoi(m[1]) // digits, by the pattern
			switch {
			case had <= width:
				err = fmt.Errorf("%s has only %d bits left", reserved, had)
				return old
			case m[2] == ";":
				return fmt.Sprintf("%s:%d, %s:%d;", name, width, reserved, had-width)
			}
			return fmt.Sprintf("%s:%d, %s:%d,", reserved, had-width, name, width)
		})
		return text, err
	}}
}
