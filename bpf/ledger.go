//go:build linux && (amd64 || arm64)

package bpf

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// The bits of a process's state; c/abi.h explains them.
const (
	stateFollowed = uint32(kernelProcessStateSTATE_FOLLOWED)
	stateLoader   = uint32(kernelProcessStateSTATE_LOADER)
	stateExited   = uint32(kernelProcessStateSTATE_EXITED)
	stateExitLost = uint32(kernelProcessStateSTATE_EXIT_LOST)

	statesPerWord = int(kernelLayoutSTATES_PER_WORD)
	pidLimit      = len(kernelLedger{}.States) * statesPerWord
)

// A ledger is the programs' global state, mapped into this process. They change
// it at any time, so every access is atomic. It must not be used after close.
type ledger struct {
	*kernelLedger
	mapping []byte
}

// mapLedger maps m itself: package ebpf's mappings last until a collection, and
// would keep the map alive after Close.
func mapLedger(m *ebpf.Map) (*ledger, error) {
	b, err := unix.Mmap(m.FD(), 0, int(unsafe.Sizeof(kernelLedger{})), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map the programs' state: %w", err)
	}
	return &ledger{(*kernelLedger)(unsafe.Pointer(&b[0])), b}, nil
}

func (l *ledger) Close() error { return unix.Munmap(l.mapping) }

// takeDropped returns the count of drops, and sets it to zero.
func (l *ledger) takeDropped() uint64 { return atomic.SwapUint64(&l.Dropped, 0) }

func (l *ledger) followed() int { return int(atomic.LoadInt32(&l.Followed)) }

func (l *ledger) setDisabled(disabled bool) {
	var v uint32
	if disabled {
		v = 1
	}
	atomic.StoreUint32(&l.Disabled, v)
}

func (l *ledger) locate(pid int) (word *uint32, shift int) {
	return &l.States[pid/statesPerWord], pid % statesPerWord * int(kernelLayoutSTATE_BITS)
}

func (l *ledger) has(pid int, bit uint32) bool {
	word, shift := l.locate(pid)
	return atomic.LoadUint32(word)>>shift&bit != 0
}

// set sets a bit unless the process has exited, and reports whether that changed it.
func (l *ledger) set(pid int, bit uint32) bool {
	word, shift := l.locate(pid)
	for {
		old := atomic.LoadUint32(word)
		if old>>shift&(bit|stateExited) != 0 {
			return false
		}
		if atomic.CompareAndSwapUint32(word, old, old|bit<<shift) {
			if bit == stateFollowed {
				atomic.AddInt32(&l.Followed, 1)
			}
			return true
		}
	}
}

func (l *ledger) unfollow(pid int) {
	word, shift := l.locate(pid)
	if atomic.AndUint32(word, ^(stateFollowed<<shift))>>shift&stateFollowed != 0 {
		atomic.AddInt32(&l.Followed, -1)
	}
}
