//go:build linux

package perf

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/perfloom/perfloom/internal/ring"
	"github.com/perfloom/perfloom/uapi"
)

// A buffer is the memory that all of a sampler's events on one CPU write to.
type buffer struct {
	Descriptor // that it was mapped from
	ring       *ring.Ring
	data, aux  []byte // the mappings
}

func (b buffer) unmap() (err error) {
	if b.aux != nil {
		err = unix.Munmap(b.aux)
	}
	return errors.Join(err, unix.Munmap(b.data))
}

// mapBuffers maps the first descriptor of each CPU, and sends the others there.
func (s *Sampler) mapBuffers(p *plan) error {
	owners := make(map[int]int)
	for _, d := range s.fds {
		if _, ok := owners[d.CPU]; !ok {
			owners[d.CPU] = d.FD
		}
	}
	for _, d := range s.fds {
		refuse := func(err error, cause, remedy string) error {
			return &OpenError{Event: s.events[d.Event].Name, CPU: d.CPU, TID: d.TID, Err: err, Cause: cause, Remedy: remedy}
		}
		if owner := owners[d.CPU]; owner != d.FD {
			if err := ioctl(d.FD, uapi.PERF_EVENT_IOC_SET_OUTPUT, owner); err != nil {
				return refuse(err, "it cannot share a ring with the other events", "give them all one clock and at most one tracing PMU, or use two samplers")
			}
			continue
		}
		size := fmt.Sprintf("%d rings of %d KiB", len(owners), (s.opts.RingSize+s.opts.AuxSize)>>10)
		switch err := s.mapBuffer(d.Descriptor); {
		case errors.Is(err, unix.EPERM):
			var limit unix.Rlimit
			_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // it cannot fail
			allowance, _ := sysctl(p.roots, "perf_event_mlock_kb")
			return refuse(err,
				fmt.Sprintf("%s exceed the locked memory that is left of %d KiB a CPU for each user and %d KiB for this process", size, allowance, limit.Cur>>10),
				"use smaller rings, raise ulimit -l or the sysctl kernel.perf_event_mlock_kb, or grant CAP_IPC_LOCK")
		case errors.Is(err, unix.ENOMEM):
			return refuse(err, "the kernel cannot allocate "+size, "use smaller rings")
		case errors.Is(err, unix.EOPNOTSUPP):
			return refuse(err, "it writes no AUX data", "put an event such as intel_pt first, or ask for no AUX area")
		case err != nil:
			return refuse(err, "the kernel does not map "+size, "try other sizes")
		}
	}
	return nil
}

func (s *Sampler) mapBuffer(d Descriptor) error {
	// The kernel overwrites an area whose reader cannot move its tail.
	mmap := func(offset, size int, overwrite bool) ([]byte, error) {
		if overwrite {
			return unix.Mmap(d.FD, int64(offset), size, unix.PROT_READ, unix.MAP_SHARED)
		}
		return unix.Mmap(d.FD, int64(offset), size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	data, err := mmap(0, os.Getpagesize()+s.opts.RingSize, s.opts.Overwrite)
	if err != nil {
		return err
	}
	page := controlPage(data)
	s.buffers = append(s.buffers, buffer{Descriptor: d, ring: ring.New(page, data[os.Getpagesize():]), data: data})
	if s.opts.AuxSize == 0 || d.Event != 0 {
		return nil
	}
	page.AuxOffset, page.AuxSize = uint64(len(data)), uint64(s.opts.AuxSize)
	aux, err := mmap(len(data), s.opts.AuxSize, s.opts.AuxSnapshot)
	if err != nil {
		return err
	}
	s.buffers[len(s.buffers)-1].aux = aux
	s.aux = append(s.aux, &AuxArea{CPU: d.CPU, TID: d.TID, set: s.set, area: ring.NewAuxArea(page, aux, s.opts.AuxSnapshot)})
	return nil
}

// An AuxArea is an area where hardware writes a trace. A [record.Aux] tells of each
// new piece, and whether some was lost. Its methods are safe for concurrent
// use, and fail with [os.ErrClosed] once its sampler is closed.
type AuxArea struct {
	CPU int // -1 for any
	TID int // of the area's first thread; -1 for a CPU or cgroup target

	set  *set
	area *ring.AuxArea
}

// AuxAreas returns the sampler's AUX areas: one for a single thread, and otherwise
// one for each CPU. The caller must not change the slice.
func (s *Sampler) AuxAreas() []*AuxArea { return s.aux }

// Append appends the bytes that are new since the last call, oldest first, and
// returns the position of the first in the area's stream. It does not allocate
// if dst has room.
//
// Disable the sampler before reading a snapshot area. If that has gone around,
// it gives its whole content, and the position skips ahead.
func (a *AuxArea) Append(dst []byte) (out []byte, offset uint64, err error) {
	out = dst
	err = a.set.do("read the AUX area", func() error {
		out, offset = a.area.Append(dst)
		return nil
	})
	return out, offset, err
}

// Discard skips the bytes that Append would return.
func (a *AuxArea) Discard() error {
	return a.set.do("empty the AUX area", func() error {
		a.area.Discard()
		return nil
	})
}

func (a *AuxArea) pressing() bool { return a.area.Pressing() }

// A Clock relates the CPU's cycle counter, such as x86's TSC, to the times in
// records: time = Zero + cycles*Mult>>Shift, in arithmetic that does not overflow.
type Clock struct {
	Shift uint16
	Mult  uint32
	Zero  uint64
	// If Short, the counter has fewer than 64 bits, and is first widened:
	// cycles = Cycles + (cycles-Cycles)&Mask.
	Short        bool
	Cycles, Mask uint64
}

// Clock returns the kernel's conversion of cycles to time, if it publishes one.
func (s *Sampler) Clock() (c Clock, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.buffers {
		// The kernel adds one to the lock before and after each change.
		for page := controlPage(b.data); ; {
			version := atomic.LoadUint32(&page.Lock)
			caps := page.Capabilities
			c = Clock{page.TimeShift, page.TimeMult, page.TimeZero, caps.CapUserTimeShort(), page.TimeCycles, page.TimeMask}
			if ok = caps.CapUserTimeZero(); version%2 == 0 && version == atomic.LoadUint32(&page.Lock) {
				break
			}
		}
		if ok {
			return c, true
		}
	}
	return Clock{}, false
}
