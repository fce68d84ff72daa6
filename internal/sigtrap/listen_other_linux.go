//go:build !amd64 && !arm64

package sigtrap

import (
	"errors"
	"fmt"
)

// A Listener exists only where there is a handler.
type Listener struct{}

// Listen fails: the handler is written for amd64 and arm64.
func Listen(func(Signal)) (*Listener, error) {
	return nil, fmt.Errorf("receive SIGTRAP in this process: it takes amd64 or arm64: %w", errors.ErrUnsupported)
}

// Flush does nothing.
func (*Listener) Flush() {}

// Close does nothing.
func (*Listener) Close() error { return nil }
