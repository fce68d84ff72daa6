//go:build !linux || (!amd64 && !arm64)

package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

// newAbsent stands in for a command that this system cannot run.
func newAbsent(name, needs string) *cobra.Command {
	return &cobra.Command{
		Use:                name,
		Hidden:             true,
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return fmt.Errorf("'%s' works only on %s", cmd.CommandPath(), needs)
		},
	}
}
