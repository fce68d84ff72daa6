package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/perfloom/perfloom/perf/perfdata"
	"github.com/perfloom/perfloom/perf/profile"
)

type pprofFlags struct {
	report     reportFlags
	opts       profile.Options
	folded     bool
	sampleType string
}

func newPprof() *cobra.Command {
	var f pprofFlags
	cmd := &cobra.Command{
		Use:   "pprof FILE -o FILE",
		Short: "Convert perf.data to a pprof profile or folded stacks",
		Long: `Convert perf.data to a profile for "go tool pprof", or with --folded to the
text that flame-graph tools read.

Names come from the binaries on this machine, from their debug files, and from
perf's cache in ~/.debug. A binary that has changed since the recording gives
no names. A file that was cut short gives a profile of what it holds, and an error.`,
		Example: `  perfloom pprof perf.data -o cpu.pprof && go tool pprof -top cpu.pprof
  perfloom pprof perf.data --folded | flamegraph.pl > cpu.svg`,
		Args: f.report.oneInput,
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags, symbols := cmd.Flags(), &f.opts.Symbols
	flags.StringVarP(&f.report.path, "output", "o", "", "write the profile to `FILE`")
	flags.BoolVar(&f.folded, "folded", false, "write folded stacks")
	flags.StringVar(&f.sampleType, "sample-type", "", "the sample `TYPE` that --folded sums (default: the number of samples)")
	flags.StringVar(&symbols.Roots.Files, "symfs", "", "look for binaries under `DIR`")
	flags.StringArrayVar(&symbols.DebugDirs, "debug-dir", nil, "also look in `DIR`/.build-id; may be repeated")
	flags.BoolVar(&symbols.NoLines, "no-lines", false, "skip DWARF: faster, without lines and inlined frames")
	flags.BoolVar(&f.opts.NoSymbols, "no-symbols", false, "keep only addresses and build ids")
	return cmd
}

func (f *pprofFlags) run(cmd *cobra.Command, name string) error {
	if err := f.check(); err != nil {
		return err
	}
	f.opts.Symbols.DebugDirs = append(f.opts.Symbols.DebugDirs, perfCache()...)
	p, readErr := readProfile(name, f.opts)
	if p == nil {
		return readErr
	}
	write := p.Write
	if f.folded {
		write = func(w io.Writer) error { return p.WriteFolded(w, f.sampleType) }
	}
	return errors.Join(readErr, f.report.write(cmd, false, func(r *report) error {
		for _, warning := range p.Warnings {
			r.note("%v", warning)
		}
		if p.Samples == 0 {
			r.note("the recording has no samples")
		}
		if p.Lost > 0 {
			r.note("%d records were lost during the recording, beside %d samples", p.Lost, p.Samples)
		}
		if p.Overflow > 0 {
			r.note("too many distinct stacks: %d of %d samples are under [overflow]", p.Overflow, p.Samples)
		}
		return write(r)
	}))
}

// perfCache returns the folder in which perf keeps the binaries that it has recorded, if there can be one.
func perfCache() []string {
	home, err := os.UserHomeDir()
	if err != nil {
		return nil
	}
	return []string{filepath.Join(home, ".debug")}
}

func (f *pprofFlags) check() error {
	switch {
	case f.sampleType != "" && !f.folded:
		return errors.New("--sample-type needs --folded; a pprof profile holds all types")
	case !f.folded && cmp.Or(f.report.path, "-") == "-" && term.IsTerminal(int(os.Stdout.Fd())):
		return errors.New("a pprof profile is not text; give -o FILE, or --folded")
	}
	return nil
}

// readProfile returns a profile and an error if only part of the file could be read.
func readProfile(name string, opts profile.Options) (*profile.Profile, error) {
	in, err := openInput(name)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	var source io.Reader = in
	if in.plain != nil {
		source = in.plain
	}
	var p *profile.Profile
	r, err := perfdata.NewReader(source, perfdata.ReadOptions{Order: perfdata.TimeOrder})
	if err == nil {
		defer r.Close()
		p, err = profile.Read(r, opts)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", in.name, err)
	}
	return p, err
}
