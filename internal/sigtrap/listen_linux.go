//go:build amd64 || arm64

package sigtrap

import (
	"fmt"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// A Listener passes signals from the handler to a function.
type Listener struct {
	wake *os.File
	done chan struct{}

	mu      sync.Mutex // the queue has one reader at a time
	deliver func(Signal)
}

// Listen calls deliver for each signal, in order, from a goroutine of its own.
// There must be one Listener at a time. Signals are dropped while there is
// none, and while [QueueSize] are waiting.
func Listen(deliver func(Signal)) (*Listener, error) {
	if err := install(); err != nil {
		return nil, err
	}
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("listen for SIGTRAP: eventfd: %w", err)
	}
	l := &Listener{wake: os.NewFile(uintptr(fd), "eventfd"), done: make(chan struct{}), deliver: deliver}
	shared.wake.Store(int64(fd))
	go func() {
		defer close(l.done)
		for count := make([]byte, 8); err == nil; l.Flush() {
			_, err = l.wake.Read(count)
		}
	}()
	return l, nil
}

// Flush delivers the signals whose handlers have returned.
func (l *Listener) Flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for tail, head := shared.tail.Load(), shared.head.Load(); tail != head; tail++ {
		s := &shared.slots[tail%QueueSize]
		for s.filled.Load() != tail+1 {
			runtime.Gosched() // a handler on another thread is about to finish
		}
		signal := s.signal
		shared.tail.Store(tail + 1)
		l.deliver(signal)
	}
}

// Close delivers what is left, and ends the goroutine.
func (l *Listener) Close() error {
	shared.wake.Store(-1)
	for shared.active.Load() != 0 {
		runtime.Gosched()
	}
	err := l.wake.Close()
	<-l.done
	return err
}
