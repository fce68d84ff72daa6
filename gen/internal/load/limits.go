package load

import (
	"fmt"
	"runtime/metrics"
	"time"

	"modernc.org/cc/v4"

	"github.com/perfloom/perfloom/gen/internal/headers"
)

// The C parser is made for valid input. On other input it may recurse without
// bound, panic, or report one error for ever. This file fences it in.

const (
	maxNesting   = 64
	maxClause    = 1 << 14 // characters
	maxExpansion = 1 << 18 // tokens
	maxMemory    = 256 << 20
	maxTime      = 30 * time.Second
)

// trailer ends every input. The parser never gets past an enum or a pointer that
// the end of the input cuts short, but these tokens get it past both.
const trailer = "; _Static_assert(1, \"\");\n"

// checkNesting refuses brackets that nest deeper than any header's do. Those in
// comments count too, so the depth never goes below zero.
func checkNesting(f headers.File) error {
	depth, line := 0, 1
	for _, c := range f.Text {
		switch c {
		case '\n':
			line++
		case '(', '[', '{':
			if depth++; depth > maxNesting {
				return fmt.Errorf("%s:%d: brackets nest deeper than the limit of %d", f.Path, line, maxNesting)
			}
		case ')', ']', '}':
			depth = max(depth-1, 0)
		}
	}
	return nil
}

// A clauseMeter measures preprocessed text. The parser recurses for each operator
// in a chain, and a comma or a semicolon ends that.
type clauseMeter struct{ current, longest int }

func (m *clauseMeter) Write(text []byte) (int, error) {
	for _, c := range text {
		if c == ',' || c == ';' {
			m.current = 0
		} else if c > ' ' {
			m.current++
			m.longest = max(m.longest, m.current)
		}
	}
	return len(text), nil
}

// supervise runs the parser, and gives up on it if it panics or exceeds the limits.
// It cannot be stopped, so after the latter the process should exit.
func supervise(parse func(*cc.Config, []cc.Source) (*cc.AST, error), config *cc.Config, sources []cc.Source) (*cc.AST, error) {
	type result struct {
		ast *cc.AST
		err error
	}
	done := make(chan result, 1)
	go func() {
		defer func() {
			if r := recover(); r != nil {
				done <- result{nil, fmt.Errorf("the C parser gave up: %v", r)}
			}
		}()
		// A fault in preprocessing would end the input early, trailer and all.
		var clauses clauseMeter
		if err := cc.Preprocess(config, sources, &clauses); err != nil {
			done <- result{nil, err}
			return
		}
		if clauses.longest > maxClause {
			done <- result{nil, fmt.Errorf("an expression is longer than the limit of %d characters", maxClause)}
			return
		}
		ast, err := parse(config, sources)
		done <- result{ast, err}
	}()

	limit, deadline := memoryInUse()+maxMemory, time.Now().Add(maxTime)
	for tick := time.Tick(10 * time.Millisecond); ; {
		select {
		case r := <-done:
			return r.ast, r.err
		case now := <-tick:
			if memoryInUse() > limit || now.After(deadline) {
				return nil, fmt.Errorf("the C parser did not finish within the limits of %d MiB and %v", maxMemory>>20, maxTime)
			}
		}
	}
}

// memoryInUse leaves out garbage, of which there may be any amount.
func memoryInUse() uint64 {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() + samples[1].Value.Uint64()
}
