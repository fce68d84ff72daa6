package recording

import (
	"debug/elf"
	"fmt"
	"os"
	"strings"

	"github.com/perfloom/perfloom/perf/record"
	"github.com/perfloom/perfloom/pt/flow"
)

// code keeps an image in step with an address space.
type code struct {
	image     flow.Image
	files     files
	shown     record.Space
	hasKernel bool
}

// show makes the image hold space. It leaves alone what is there already, as each
// change costs decoders their caches.
func (c *code) show(space, kernel record.Space) {
	if !c.hasKernel && c.files.options.Kernel != "" {
		c.hasKernel = true
		if err := c.addKernel(c.files.options.Kernel, kernel); err != nil {
			c.image.AddSection(flow.Section{Addr: 1 << 63, Size: 1 << 63, Data: missing{err}})
		}
	}
	if space == c.shown {
		return
	}
	for m := range c.shown.All() {
		if hasCode(m) && !holds(space, m) {
			c.image.Remove(flow.Space{}, m.Start, m.End-m.Start)
		}
	}
	for m := range space.All() {
		if hasCode(m) && !holds(c.shown, m) {
			c.image.AddSection(flow.Section{Addr: m.Start, Size: m.End - m.Start, Offset: m.Offset, Name: m.Path, Data: c.files.get(m)})
		}
	}
	c.shown = space
}

func holds(s record.Space, m *record.Mapping) bool {
	other := s.Find(m.Start)
	return other != nil && *other == *m
}

// hasCode reports whether there is a file to read m from.
func hasCode(m *record.Mapping) bool {
	return m.Path == vdsoName || strings.HasPrefix(m.Path, "/") && !strings.HasPrefix(m.Path, "//")
}

const kernelName = "[kernel.kallsyms]"

// addKernel adds a kcore at its own addresses, or a vmlinux where the recording
// says that the kernel's text was.
func (c *code) addKernel(path string, kernel record.Space) error {
	f, err := elf.Open(path)
	if err != nil {
		return fmt.Errorf("the kernel's code: %w", err)
	}
	defer f.Close()
	if want := c.files.features.BuildID(kernelName); f.Type != elf.ET_CORE {
		if err := checkBuildID(f, path, want); err != nil {
			return err
		}
	}
	var bias uint64
	placed := f.Type == elf.ET_CORE
	for _, p := range f.Progs {
		if p.Type != elf.PT_LOAD || p.Flags&elf.PF_X == 0 {
			continue
		}
		for m := range kernel.All() {
			if !placed && strings.HasPrefix(m.Path, kernelName) { // its offset is the address of _text
				bias, placed = m.Offset-p.Vaddr, true
			}
		}
		c.image.AddSection(flow.Section{Addr: p.Vaddr + bias, Size: p.Filesz, Offset: p.Off, Name: path, Data: onDisk(path)})
	}
	return nil
}

// missing is code that cannot be had, and why.
type missing struct{ err error }

func (m missing) ReadAt([]byte, int64) (int, error) { return 0, m.err }

// onDisk is a file that is open only while it is read, so that a Recording needs
// no Close.
type onDisk string

func (path onDisk) ReadAt(p []byte, offset int64) (int, error) {
	f, err := os.Open(string(path))
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.ReadAt(p, offset)
}
