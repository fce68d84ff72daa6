//go:build !manual

package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

func main() {
	err := newRoot().Execute()
	var status exitStatus
	switch {
	case errors.As(err, &status):
		os.Exit(int(status))
	case err != nil:
		for line := range strings.Lines(err.Error()) {
			fmt.Fprintln(os.Stderr, "perfloom:", printable(strings.TrimSuffix(line, "\n")))
		}
		os.Exit(1)
	}
}
