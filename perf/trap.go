//go:build linux

package perf

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/perfloom/perfloom/perf/event"
	"github.com/perfloom/perfloom/perf/internal/kind"
)

// TrapOptions are the options of [Trap] and [Arm]. The zero value works.
type TrapOptions struct {
	// Data is the sig_data that comes back with every hit. It tells the traps
	// on one process apart, so they cannot share one; for zero, Trap takes the
	// lowest value that is free.
	Data uint64

	// Period is how many events make a hit, unless an event's attr says. The
	// default is 1,000,000 for clocks and hardware counters, and else 1.
	Period uint64

	// Backlog is how many hits may wait for Next before more are dropped.
	// Memory is taken as needed, 40 bytes a hit. The default is 262,144.
	Backlog int

	// Disabled leaves the trap unarmed until Enable.
	Disabled bool

	Roots Roots
}

// A Trapper turns the SIGTRAPs of a [Trigger] into hits.
// It is safe for concurrent use.
type Trapper struct {
	*Trigger
	router *trapRouter
	hits   *hitQueue
	close  func() error
}

// Trap makes each overflow of the events interrupt the thread that caused it,
// and reports where that thread was. The thread then goes on. It takes Linux
// 5.13, on amd64 or arm64.
//
// The target is the calling process, one of its threads, or a [Cmd] that has
// not been started. For any other, see [Arm]. Traps follow new threads but
// never children, and end at an exec. Without the privilege to measure the
// kernel, they fire in user mode alone.
//
// In the calling process, the first Trap installs a signal handler for good.
// It takes every SIGTRAP that a perf event sends, and leaves all others to the
// Go runtime. It makes system calls, so a trap on each of those would never end.
//
// A command stays under ptrace until it exits, so no debugger can attach to it,
// and it dies with the calling process.
func Trap(t Target, opts TrapOptions, events ...event.Event) (*Trapper, error) {
	router, err := routerFor(t, events)
	if err != nil {
		return nil, err
	}
	hits := newHitQueue(opts.Backlog)
	if opts.Data, err = router.add(opts.Data, hits); err != nil {
		return nil, err
	}
	trigger, err := Arm(t, opts, events...)
	if err != nil {
		return nil, errors.Join(err, router.remove(opts.Data))
	}
	return &Trapper{trigger, router, hits, sync.OnceValue(func() error {
		hits.close()
		return errors.Join(trigger.Close(), router.remove(opts.Data))
	})}, nil
}

// routerFor returns the router of the process that would get the signals.
func routerFor(t Target, events []event.Event) (*trapRouter, error) {
	if t == nil {
		return nil, errors.New("no target given")
	}
	switch s := t.scope(); {
	case runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64":
		return nil, fmt.Errorf("traps on %s: %w; they take amd64 or arm64", runtime.GOARCH, errors.ErrUnsupported)
	case s.cmd != nil:
		return s.cmd.traps, nil
	case !s.isOwn():
		return nil, fmt.Errorf("trap %v: only this process and a Command can be trapped; a debugger that traces another process can use Arm", s)
	case runtime.GOARCH == "arm64" && slices.ContainsFunc(events, kind.IsBreakpoint):
		return nil, fmt.Errorf("watchpoints and breakpoints in the calling process: %w on arm64, where they fire before "+
			"the instruction runs, so a handler that returns is trapped again for ever; trap a Command, or use Sample", errors.ErrUnsupported)
	default:
		return ownTraps, nil
	}
}

// Next returns the oldest hit, and waits for one if need be. It fails with
// [io.EOF] once a command has exited and its hits have been taken, with
// [os.ErrClosed] after Close, and with the context's error.
//
// A hit that has happened is returned even if ctx is done, so a done context
// takes the hits that are there and does not wait.
func (t *Trapper) Next(ctx context.Context) (Hit, error) {
	for end := error(nil); ; {
		if hit, ok, err := t.hits.pop(); ok || err != nil {
			return hit, err
		}
		if end != nil {
			return Hit{}, end
		}
		select {
		case <-t.hits.ready:
		case <-t.router.exited:
			end = io.EOF
		case <-ctx.Done():
			t.router.flush()
			end = ctx.Err()
		}
	}
}

// Dropped returns how many overflows have given no hit since the last Reset.
// The kernel sends one signal for all that happen at one instruction, or while
// a thread blocks SIGTRAP; and hits beyond the backlog are not kept.
//
// It compares the events' counts with the hits, so ask while no signal is on
// its way. It is then exact for a period of 1. A longer period can make it too
// high by one for each thread, and a user-mode clock also counts kernel time.
func (t *Trapper) Dropped() (uint64, error) {
	overflows, err := t.Overflows()
	t.router.flush()
	kept, dropped := t.hits.totals()
	return max(overflows, kept+dropped) - kept, err
}

// Reset discards the waiting hits, and starts Overflows and Dropped from zero.
func (t *Trapper) Reset() error {
	t.router.flush()
	t.hits.reset()
	return t.Trigger.Reset()
}

// Close removes the trap, discards the waiting hits and ends every call to
// Next. Further calls to it do nothing, and those to other methods fail with
// [os.ErrClosed].
func (t *Trapper) Close() error { return t.close() }

var errTrapClosed = fmt.Errorf("wait for a hit: %w", os.ErrClosed)
