package profile

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/perfloom/perfloom/perf/symbol"
)

// name gives a location its frames.
func (b *Builder) name(l *location) {
	m := l.mapping
	if m == nil {
		return
	}
	if m.isSymbol {
		b.draft.setFrames(&l.Location, []symbol.Frame{{Function: m.source.Path, Symbol: m.source.Path}})
		return
	}
	if !m.checked {
		m.checked, m.err = true, b.identify(m)
	}
	err := m.err
	if err == nil && !b.opts.NoSymbols {
		var frames []symbol.Frame
		frames, err = b.resolver.AppendFrames(nil, m.source, l.Address)
		b.draft.setFrames(&l.Location, frames)
	}
	if errors.Is(err, symbol.ErrChanged) && m.BuildID == "" {
		m.HasFunctions = true // or pprof would take names from the wrong file
	}
	// Stray frame pointers lead into the heap and the stack, which need no JIT map.
	stray := strings.HasPrefix(m.File, "[") && m.source.PID > 0 && errors.Is(err, fs.ErrNotExist)
	if err != nil && !stray && !b.opts.NoSymbols {
		b.draft.warn(fmt.Errorf("no names in %q: %w", m.File, err))
	}
}

// identify finds a mapping's build id. An error says that whatever this machine
// has under the mapping's name must not be believed.
func (b *Builder) identify(m *mapping) error {
	if m.BuildID == "" && b.recording != nil {
		if err := b.recording.identify(m); err != nil || m.BuildID != "" {
			return err
		}
	}
	if m.BuildID == "" {
		// Where this fails, naming fails too, and says why.
		m.BuildID, _ = b.resolver.BuildID(m.source)
		m.source.BuildID = m.BuildID
	}
	return nil
}
