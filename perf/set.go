//go:build linux

package perf

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/perfloom/perfloom/perf/event"
	"github.com/perfloom/perfloom/uapi"
)

// A Descriptor is one of the file descriptors behind a handle.
type Descriptor struct {
	FD    int
	Event int    // the index of its event in Events
	CPU   int    // -1 for any
	TID   int    // -1 for any
	ID    uint64 // what records call it
}

type descriptor struct {
	Descriptor
	member bool // it follows its group's leader, the nearest earlier non-member
}

// A set is the descriptors of some events on a target. Every handle embeds one.
type set struct {
	scope     scope
	events    []event.Event // the caller's, then the helpers
	public    int           // how many of them are the caller's
	refusals  []error       // by event; only a partial open leaves any
	uncertain []int

	mu     sync.Mutex // keeps descriptors from being closed, and their numbers reused, while in use
	fds    []descriptor
	closed bool
}

// Events returns the events as they were opened, with the attrs that the
// kernel accepted.
func (s *set) Events() []event.Event { return slices.Clone(s.events[:s.public]) }

// Descriptors lends out the file descriptors, for instance to put them in a BPF
// map. They are valid until Close, and the caller must not close them.
func (s *set) Descriptors() []Descriptor {
	s.mu.Lock()
	defer s.mu.Unlock()
	var lent []Descriptor
	for _, d := range s.fds {
		if d.Event < s.public {
			lent = append(lent, d.Descriptor)
		}
	}
	return lent
}

// UncertainThreads returns the threads of a process that may go unmeasured,
// along with those that they start. There are none unless the process started
// threads without pause during every attempt to open the events: the kernel
// does not tell whether such a thread has inherited them, and opening them
// again might measure it twice.
func (s *set) UncertainThreads() []int { return slices.Clone(s.uncertain) }

// Enable starts or resumes the events.
func (s *set) Enable() error { return s.do("enable events", s.enable) }

// Disable pauses the events.
func (s *set) Disable() error { return s.do("disable events", s.disable) }

func (s *set) enable() error {
	for _, d := range s.fds {
		if err := d.toggle(uapi.PERF_EVENT_IOC_ENABLE); err != nil {
			return err
		}
	}
	return nil
}

// disable goes backwards, so that helpers are enabled only while the others are.
func (s *set) disable() error {
	for _, d := range slices.Backward(s.fds) {
		if err := d.toggle(uapi.PERF_EVENT_IOC_DISABLE); err != nil {
			return err
		}
	}
	return nil
}

// toggle enables or disables a leader. Its members are always enabled, so the
// whole group starts and stops at the same instant.
func (d descriptor) toggle(request uint32) error {
	if d.member {
		return nil
	}
	return ioctl(d.FD, request, 0)
}

// Reset sets the kernel's counts of the events to zero.
func (s *set) Reset() error {
	return s.each("reset events", func(d Descriptor) error { return ioctl(d.FD, uapi.PERF_EVENT_IOC_RESET, 0) })
}

// Close closes the descriptors. Further calls to it do nothing, and those to
// other methods fail with [os.ErrClosed].
func (s *set) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	return s.closeFrom(0)
}

// closeFrom closes and forgets the descriptors from index i on.
func (s *set) closeFrom(i int) (err error) {
	for _, d := range slices.Backward(s.fds[i:]) {
		err = errors.Join(err, unix.Close(d.FD))
	}
	s.fds = s.fds[:i]
	return err
}

// do runs f while the descriptors are sure to stay open.
func (s *set) do(what string, f func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := os.ErrClosed
	if !s.closed {
		err = f()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// each calls f for every descriptor, up to the first error.
func (s *set) each(what string, f func(Descriptor) error) error {
	return s.do(what, func() error {
		for _, d := range s.fds {
			if err := f(d.Descriptor); err != nil {
				return err
			}
		}
		return nil
	})
}

// start is the last step of opening a handle. It enables it, unless told not
// to, and closes it if that fails.
func start[H interface {
	Enable() error
	Close() error
}](handle H, disabled bool) (H, error) {
	if disabled {
		return handle, nil
	}
	if err := handle.Enable(); err != nil {
		var nothing H
		return nothing, abandon(handle, err)
	}
	return handle, nil
}

// abandon closes a handle that could not be finished, and returns the reason.
func abandon(handle io.Closer, reason error) error {
	if err := handle.Close(); err != nil {
		return errors.Join(reason, err)
	}
	return reason
}
