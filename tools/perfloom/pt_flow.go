package main

import (
	"errors"
	"math"

	"github.com/spf13/cobra"

	"github.com/perfloom/perfloom/perf/symbol"
	"github.com/perfloom/perfloom/pt/flow"
)

type flowFlags struct {
	report                     reportFlags
	code                       codeFlags
	disassemble, symbols, time bool
	clock                      flow.Clock
	tscRatio                   string
}

func newPTFlow() *cobra.Command {
	var f flowFlags
	cmd := &cobra.Command{
		Use:   "flow [--pages PREFIX | --elf FILE] FILE",
		Short: "Print the instructions that a trace ran",
		Long: `Flow prints the address of each executed instruction, one a line. Lines that
start with # tell of events, gaps among them, with their offset in the trace.

` + codeHelp,
		Example: `  perfloom pt flow --pages run/pages run/trace.pt
  perfloom pt flow --symbols --disassemble perf.data | less`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.report.write(cmd, false, func(r *report) error { return f.run(r, args[0]) })
		},
	}
	f.report.add(cmd)
	f.code.add(cmd)
	flags := cmd.Flags()
	flags.BoolVarP(&f.disassemble, "disassemble", "d", false, "show each instruction in AT&T syntax")
	flags.BoolVarP(&f.symbols, "symbols", "s", false, "show each instruction's function, from perf.data's files or --elf")
	flags.BoolVar(&f.time, "time", false, "tell when the time changes, in TSC ticks")
	flags.Uint8Var(&f.clock.MTCPeriod, "mtc-period", 0, "perf's mtc_period `N` of a raw trace")
	flags.StringVar(&f.tscRatio, "tsc-ratio", "", "TSC ticks for each crystal tick of a raw trace, as `N/D`; for MTC packets")
	flags.Uint8Var(&f.clock.NominalRatio, "nominal-ratio", 0, "highest non-turbo ratio `N` of a raw trace; for CYC packets")
	return cmd
}

func (f *flowFlags) run(r *report, name string) (err error) {
	if f.tscRatio != "" {
		if f.clock.TSCRatioNum, f.clock.TSCRatioDen, err = parsePair("--tsc-ratio", f.tscRatio); err != nil {
			return err
		}
	}
	source, err := f.code.open(name, r)
	if err != nil {
		return err
	}
	style := listingStyle{json: r.json, time: f.time, describer: describer{image: source.image, disassemble: f.disassemble}}
	if f.symbols {
		if source.recorded == nil && len(f.code.elves) == 0 {
			return errors.New("--symbols: pages have no names; add --elf, or decode perf.data")
		}
		style.symbols = symbol.NewResolver(symbol.Options{NoLines: true, Roots: symbol.Roots{Files: f.code.recorded.Root}})
	}
	out := listingWriter{report: r, style: style}
	defer out.tell(r)
	if source.recorded != nil {
		return out.listRecording(source)
	}
	source.opts.Clock = f.clock
	return out.listRaw(source)
}

// A listingWriter writes the listings of one input in order.
type listingWriter struct {
	*report
	style listingStyle
	losses
	time uint64 // the last that was written
}

// listRaw decodes and formats on all cores.
func (w *listingWriter) listRaw(s *flowSource) error {
	meter := startProgress(s.name, int64(len(s.raw)))
	defer meter.stop() //nolint:errcheck // it cannot fail
	list := func(d *flow.Decoder) *listing {
		l := newListing(w.style)
		l.fill(d, math.MaxInt)
		return l
	}
	for l := range flow.Parallel(s.raw, s.image, s.opts, list) {
		w.add(l.result)
		if err := w.write(l); err != nil {
			return err
		}
		meter.done.Store(l.offset)
	}
	return nil
}

// listRecording decodes on one core, since each trace may carry on from the one
// before and change the image.
func (w *listingWriter) listRecording(s *flowSource) error {
	const batch = 1 << 16 // steps
	meter := startProgress(s.name, 0)
	defer meter.stop() //nolint:errcheck // it cannot fail
	d := flow.NewDecoder(nil, s.image, s.opts)
	l, running := newListing(w.style), threadLine{PID: -1, TID: -1, CPU: math.MinInt}
	for t := range s.traces {
		if !t.Continues {
			d.Restart()
		}
		d.Reset(t.Data)
		l.enter(t.Space)
		if now := (threadLine{t.CPU, t.PID, t.TID, text(t.Comm)}); now != running {
			running = now
			l.addThread(now)
		}
		for more := true; more; {
			if more = l.fill(d, batch); !more && t.Lost {
				l.addLost()
			}
			if err := w.write(l); err != nil {
				return err
			}
		}
		w.add(l.result)
		meter.done.Add(int64(len(t.Data)))
	}
	return nil
}

// write writes the steps of l, and takes them out of it.
func (w *listingWriter) write(l *listing) error {
	for _, step := range l.steps {
		if step == timeStep {
			w.writeTime(l.times[0])
			l.times = l.times[1:]
		} else if _, err := w.Write(l.texts[step]); err != nil {
			return err
		}
	}
	l.drain()
	return nil
}

// writeTime leaves out the repeat with which a piece of a trace may start.
func (w *listingWriter) writeTime(tsc uint64) {
	switch {
	case tsc == w.time:
	case w.json:
		w.printf(`{"event":"time","tsc":%d}`+"\n", tsc)
	default:
		w.printf("# time %d\n", tsc)
	}
	w.time = tsc
}
