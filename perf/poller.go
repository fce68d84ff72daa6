//go:build linux

package perf

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A poller waits for any of some rings in Go's netpoller. It is an epoll
// instance that is only ever polled itself: after a wake, all rings are read.
type poller struct {
	file *os.File
	conn syscall.RawConn
}

func newPoller(buffers []buffer) (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("watch the rings: %w", err)
	}
	err = unix.SetNonblock(fd, true) // so that package os hands it to the netpoller
	for _, b := range buffers {
		if err == nil {
			err = unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, b.FD, &unix.EpollEvent{Events: unix.EPOLLIN})
		}
	}
	p := &poller{file: os.NewFile(uintptr(fd), "perf rings")}
	if err == nil {
		p.conn, err = p.file.SyscallConn()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("watch the rings: %w", err), p.close())
	}
	return p, nil
}

// wait calls look now, at each wake and at the deadline, until it returns true,
// the deadline has passed or interrupt is called. The netpoller forgets earlier
// wakes as a wait begins, so only a look from within it can be sure to miss none.
func (p *poller) wait(ctx context.Context, deadline time.Time, look func() bool) error {
	// An interrupt that this undoes has come after ctx ended.
	if err := p.file.SetReadDeadline(deadline); err != nil || ctx.Err() != nil {
		return err
	}
	err := p.conn.Read(func(uintptr) bool { return look() })
	if errors.Is(err, os.ErrDeadlineExceeded) {
		look()
		return nil
	}
	return err
}

func (p *poller) interrupt() {
	_ = p.file.SetReadDeadline(time.Unix(1, 0)) // if it is closed, so is the wait
}

func (p *poller) close() error {
	if p == nil {
		return nil
	}
	if err := p.file.Close(); !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}
