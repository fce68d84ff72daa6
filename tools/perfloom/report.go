package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"
)

// reportFlags are the flags that say where a command's report goes, and in what form.
type reportFlags struct {
	path string
	json bool
}

// add gives cmd the flags -o and --json.
func (f *reportFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.path, "output", "o", "", "write the report to `FILE`")
	cmd.Flags().BoolVar(&f.json, "json", false, "print one JSON object a line")
}

// oneInput checks the arguments of a command that reads one file, which the report must not replace.
func (f *reportFlags) oneInput(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("'%s' takes one file, or - for standard input, but got %q", cmd.CommandPath(), args)
	}
	in, _ := os.Stat(args[0]) // whoever opens it reports the error
	if args[0] == "-" {
		in, _ = os.Stdin.Stat()
	}
	if out, err := os.Stat(f.path); err == nil && out.Mode().IsRegular() && os.SameFile(in, out) {
		return fmt.Errorf("%s is the input; give -o another file", f.path)
	}
	return nil
}

// write opens the report, calls fill and closes the report. Without -o it goes
// to standard output, unless that belongs to a wrapped command.
func (f *reportFlags) write(cmd *cobra.Command, wrapping bool, fill func(*report) error) (err error) {
	out := cmd.OutOrStdout()
	switch {
	case f.path == "-":
	case f.path != "":
		file, openErr := os.Create(f.path)
		if openErr != nil {
			return openErr
		}
		defer func() { err = outrank(err, file.Close()) }()
		out = file
	case wrapping:
		out = cmd.ErrOrStderr()
	}
	r := &report{Writer: bufio.NewWriterSize(out, 64<<10), json: f.json, notes: cmd.ErrOrStderr()}
	if f.json && wrapping && f.path == "" {
		r.notes = io.Discard
	}
	err = fill(r)
	return outrank(err, r.Flush())
}

// outrank returns err, unless writing the report failed and err is at most a
// wrapped command's status, which must not hide that.
func outrank(err, writeErr error) error {
	if writeErr != nil && (err == nil || errors.As(err, new(exitStatus))) {
		return fmt.Errorf("write the report: %w", writeErr)
	}
	return err
}

// A report is a command's buffered output. The first write error sticks, and
// becomes the command's. Long loops check for it; short ones need not.
type report struct {
	*bufio.Writer
	json  bool // whether --json was given
	notes io.Writer
}

// printf writes formatted text. Others' text must go through [printable].
func (r *report) printf(format string, args ...any) { fmt.Fprintf(r, format, args...) }

// object writes v as one line of JSON.
func (r *report) object(v any) error {
	var line bytes.Buffer
	enc := json.NewEncoder(&line)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		return err
	}
	_, err := r.Write(escapeJSON(line.Bytes()))
	return err
}

// table returns a writer that aligns tab-separated columns. Flush it when done.
func (r *report) table() *tabwriter.Writer { return tabwriter.NewWriter(r, 0, 0, 2, ' ', 0) }

// note tells the user something on standard error. It stays silent when a JSON
// report goes there too, so what matters must also be in the objects.
func (r *report) note(format string, args ...any) {
	fmt.Fprintln(r.notes, "perfloom:", printable(fmt.Sprintf(format, args...)))
}
