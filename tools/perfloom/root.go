package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

func newRoot() *cobra.Command {
	trace := newGroup("pt", "Decode and record Intel Processor Trace")
	trace.AddCommand(newPTDump(), newPTStats(), newPTFlow(), newPTCover(), newPTRecord())

	root := newGroup("perfloom", "Linux perf events, Intel Processor Trace and GPU library tracing")
	root.AddCommand(newDoctor(), newList(), newStat(), newRecord(), newDump(), newPprof(), newWatch(), trace, newGPU(), newVersion())
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if number, ok := errors.AsType[*strconv.NumError](err); ok && number.Func != "ParseBool" { // its text names Go's functions
			what, _ := strings.CutSuffix(err.Error(), number.Error())
			err = fmt.Errorf("%swant a whole number (%w)", what, number.Err)
		}
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	return root
}

// newGroup returns a command that only holds others. Left to itself, cobra
// answers a mistyped subcommand with help and a zero status.
func newGroup(name, summary string) *cobra.Command {
	return &cobra.Command{
		Use:   name,
		Short: summary,
		Args:  cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			for edits := 1; edits <= 2; edits++ {
				cmd.SuggestionsMinimumDistance = edits
				if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
					return fmt.Errorf("unknown command %q; did you mean %q?", args[0], near[0])
				}
			}
			return fmt.Errorf("unknown command %q; see '%s --help'", args[0], cmd.CommandPath())
		},
	}
}

// An exitStatus ends perfloom with that status and no message. It passes on
// the status of a wrapped command.
type exitStatus int

func (s exitStatus) Error() string { return "exit status " + strconv.Itoa(int(s)) }
