package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/perfloom/perfloom/pt"
)

// A traceStream is one sequence of PT packets in an input.
type traceStream struct {
	name string // tells it from the input's other streams; "" for a raw trace
	io.Reader
}

// forEachTrace opens the named input and calls visit for each of its streams.
// visit reports whether the stream had any packets.
func forEachTrace(name string, visit func(traceStream) (bool, error)) (err error) {
	in, err := openInput(name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, in.Close()) }()

	found, err := visit(traceStream{Reader: in})
	if err == nil && !found {
		err = pt.ErrNoPSB
	}
	if err != nil {
		return fmt.Errorf("%s: %w", in.name, err)
	}
	return nil
}
