//go:build linux && !amd64 && !arm64

package main

import (
	"errors"

	"github.com/spf13/cobra"
)

func newGPU() *cobra.Command { return newAbsent("gpu", "amd64 or arm64") }

func tryBPF() (string, error) {
	return "", errors.New("the tracer is not built for this architecture; use amd64 or arm64")
}
