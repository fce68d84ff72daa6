package profile

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/perfloom/perfloom/internal/host"
	"github.com/perfloom/perfloom/perf/event"
	"github.com/perfloom/perfloom/perf/perfdata"
	"github.com/perfloom/perfloom/perf/record"
	"github.com/perfloom/perfloom/perf/symbol"
)

// Read turns the rest of a perf.data file into a profile. Open the file in
// [perfdata.TimeOrder], or samples may come before their mappings.
//
// If the file is cut short or damaged, Read returns the profile of all the
// records that can be read, together with the first error.
func Read(r *perfdata.Reader, opts Options) (*Profile, error) {
	var events []event.Event
	for _, e := range r.Events() {
		events = append(events, e.Event)
	}
	b := NewBuilder(events, opts)
	b.recording = new(recording)
	var readErr error
	for rec, err := range r.Records() {
		if readErr = cmp.Or(readErr, err); err == nil {
			b.Add(rec)
		}
	}

	*b.recording = newRecording(r.Features(), opts.Symbols.Roots)
	d := b.draft
	// File by file and in order, so that nothing is read twice.
	slices.SortStableFunc(d.inOrder, func(a, b *location) int {
		return cmp.Or(cmp.Compare(a.path(), b.path()), cmp.Compare(a.Address, b.Address))
	})
	for _, l := range d.inOrder {
		if d.room < -b.opts.MaxBytes {
			d.warn(fmt.Errorf("some addresses have no names, which would take more than %d bytes", b.opts.MaxBytes))
			break
		}
		b.name(l)
	}
	p := b.Take()
	p.TimeNanos, p.DurationNanos = 0, int64(d.last-d.first)
	return p, readErr
}

func (l *location) path() string {
	if l.mapping == nil {
		return ""
	}
	return l.mapping.File
}

// A recording is what a file says of the machine that made it.
type recording struct {
	release  string
	buildIDs map[string]string // by path
	foreign  bool              // its kernel is not known to be this one
	hasFiles bool              // the user has pointed to a copy of its files
}

func newRecording(f *perfdata.Features, roots symbol.Roots) recording {
	release, err := fs.ReadFile(host.Roots{Proc: roots.Proc}.ProcFS(), "sys/kernel/osrelease")
	r := recording{
		release: f.OSRelease, buildIDs: make(map[string]string, len(f.BuildIDs)),
		foreign: err != nil || strings.TrimSpace(string(release)) != f.OSRelease, hasFiles: roots.Files != "",
	}
	for _, b := range slices.Backward(f.BuildIDs) { // the first for a path wins
		if b.Mode != record.ModeGuestKernel && b.Mode != record.ModeGuestUser {
			r.buildIDs[b.Path] = b.ID
		}
	}
	return r
}

// identify is like [Builder.identify], from the file's table of build ids.
func (r *recording) identify(m *mapping) error {
	path := m.File
	if strings.HasPrefix(path, kernelPath) {
		path = kernelPath
	}
	m.BuildID = r.buildIDs[path]
	m.source.BuildID = m.BuildID
	if m.BuildID != "" || !r.foreign {
		return nil
	}
	switch {
	case m.source.PID == -1 || path == "[vdso]":
	case r.hasFiles && path == "//anon": // its JIT map goes by the pid
		return nil
	case r.hasFiles:
		m.source.PID, m.source.Inode = 0, 0 // neither holds for a copy
		return nil
	case m.source.Inode != 0:
		return nil
	}
	return fmt.Errorf("what this machine has may be %w: there is no build id, and the recording's kernel is %q", symbol.ErrChanged, r.release)
}
