//go:build amd64 || arm64

package sigtrap

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// What the handler needs, by way of go_asm.h.
//
//nolint:unused // the linter reads no assembly
const (
	sysGettid = unix.SYS_GETTID
	sysWrite  = unix.SYS_WRITE
)

// shared is all that the handler touches.
var shared state

type state struct {
	previous uintptr // the handler for every other SIGTRAP
	one      uint64  // what is written to the eventfd

	// A handler raises active before it loads wake, so once wake is negative
	// and active is zero, none is left that could write to the descriptor.
	active atomic.Int64
	wake   atomic.Int64 // an eventfd; negative while nobody listens

	// Handlers claim positions by advancing head, and the reader frees them by advancing tail.
	head, tail atomic.Uint64
	slots      [QueueSize]slot
}

type slot struct {
	// filled is one more than the position whose signal is here. The handler
	// stores it last, with release order.
	filled atomic.Uint64
	signal Signal
}

// handlerAddress returns the address of the handler.
func handlerAddress() uintptr

// sigaction is the kernel's struct, which is not libc's.
type sigaction struct {
	handler, flags, restorer, mask uintptr
}

const saSiginfo = 4

var installing sync.Mutex

// install puts the handler in place, with the flags and the mask of the
// runtime's: it then runs on the signal stack with all signals blocked.
// It stays for good, because a signal can outlive the event that sent it.
func install() error {
	installing.Lock()
	defer installing.Unlock()
	if shared.previous != 0 {
		return nil
	}
	var action sigaction
	if err := swapAction(nil, &action); err != nil {
		return err
	}
	if action.flags&saSiginfo == 0 {
		return errors.New("SIGTRAP is not handled by the Go runtime, as in a C program that links Go; trap a command instead")
	}
	shared.wake.Store(-1)
	shared.one = 1
	shared.previous, action.handler = action.handler, handlerAddress()
	err := swapAction(&action, nil)
	if err != nil {
		shared.previous = 0
	}
	return err
}

func swapAction(set, old *sigaction) error {
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTRAP),
		uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(old)), unsafe.Sizeof(set.mask), 0, 0)
	if errno != 0 {
		return fmt.Errorf("install the SIGTRAP handler: %w", errno)
	}
	return nil
}
