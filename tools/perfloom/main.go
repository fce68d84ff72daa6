// Perfloom counts and samples Linux perf events, decodes Intel Processor Trace
// and traces GPU libraries. It is a thin client of the SDK's public API.
//
// Run "perfloom help" for its commands.
package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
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

// An exitStatus ends perfloom with that status and no message. It passes on
// the status of a wrapped command.
type exitStatus int

func (s exitStatus) Error() string { return "exit status " + strconv.Itoa(int(s)) }

var commands = map[string][]func() *cobra.Command{}

func register(parent string, build func() *cobra.Command) {
	commands[parent] = append(commands[parent], build)
}

func newRoot() *cobra.Command {
	root := newGroup("perfloom", "Linux perf events, Intel Processor Trace and GPU library tracing")
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	trace := newGroup("pt", "Decode and record Intel Processor Trace")
	root.AddCommand(trace)
	for _, build := range commands[""] {
		root.AddCommand(build())
	}
	for _, build := range commands["pt"] {
		trace.AddCommand(build())
	}
	return root
}

// newGroup returns a command that only holds others. Left to itself, cobra
// answers a mistyped subcommand with help and a zero status.
func newGroup(name, summary string) *cobra.Command {
	return &cobra.Command{
		Use:                        name,
		Short:                      summary,
		Args:                       cobra.ArbitraryArgs,
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("unknown command %q; did you mean %q?", args[0], near[0])
			}
			return fmt.Errorf("unknown command %q; see '%s --help'", args[0], cmd.CommandPath())
		},
	}
}
