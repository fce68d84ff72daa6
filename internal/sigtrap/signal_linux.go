package sigtrap

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// From asm-generic/siginfo.h.
const (
	trapPerf  = 6 // si_code
	flagAsync = 1 // in si_perf_flags
)

// QueueSize is how many signals can wait for the listener's goroutine, which a
// busy program may not run for a second. It is a power of two.
const QueueSize = 1 << 18

// A Signal is a SIGTRAP from a perf event.
type Signal struct {
	Fields
	PC  uint64
	TID int64
}

// Fields are the perf members of siginfo_t, in its layout.
type Fields struct {
	Addr, Data  uintptr
	Type, Flags uint32
}

// Async reports whether the signal was blocked when it was sent.
func (f Fields) Async() bool { return f.Flags&flagAsync != 0 }

// siginfo is the start of siginfo_t, whose union x/sys leaves opaque.
type siginfo struct {
	signo, errno, code int32
	fields             Fields
}

// Decode returns the perf members of a siginfo, if it is a SIGTRAP from a perf event.
func Decode(info *unix.Siginfo) (Fields, bool) {
	if info.Signo != int32(unix.SIGTRAP) || info.Code != trapPerf {
		return Fields{}, false
	}
	aligned := struct {
		_ [0]uintptr
		unix.Siginfo
	}{Siginfo: *info}
	return (*siginfo)(unsafe.Pointer(&aligned)).fields, true
}
